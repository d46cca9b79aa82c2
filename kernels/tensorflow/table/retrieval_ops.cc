// The ops with which retrieval reaches the keys of a dynamic table: a search, and a draw.

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/views.h"
#include "kernels/cpu/retrieval/top_rows.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/search_reader.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

class DynamicTopRowsOp final : public CpuOp {
 public:
  explicit DynamicTopRowsOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return ReadTable(context, kTableInput, reader_.dtype(), [&](const Table& table) {
      return VisitElementType(reader_.dtype(), [&](auto element) -> absl::Status {
        using T = decltype(element);
        const dynamic::Rows& rows = table.rows();
        const Matrix<const T> values{rows.values().pages.As<T>(), rows.size(),
                                     rows.values().type.width};
        TF_ASSIGN_OR_RETURN(auto search, reader_.Read(context, values));
        search.keys = rows.keys();
        cpu::TopRows<T>::Find(search, search.scores, search.ids, threads);
        return absl::OkStatus();
      });
    });
  }

  SearchReader reader_;
};

class KeysAtOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableKeysAt;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto places, ReadKeys(context->input(Op::kPlaces)));
    return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) -> absl::Status {
      const auto size = static_cast<uint64_t>(table.rows().size());
      const int64_t count = size > 0 ? places.size : 0;
      TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kKeys, {count}));
      auto* keys = DataOf<int64_t>(*output);
      for (int64_t i = 0; i < count; ++i) keys[i] = table.rows().keys()[places.data[i] % size];
      return absl::OkStatus();
    });
  }
};

REGISTER_KERNEL_BUILDER(Name("DynamicTopRows").Device(tf::DEVICE_CPU), DynamicTopRowsOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableKeysAt").Device(tf::DEVICE_CPU), KeysAtOp);

}  // namespace
}  // namespace tf_embeddingbag
