// The ops of a dynamic table that run in a model: lookups, counts and updates.

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/pooling.h"
#include "kernels/table/reading.h"
#include "kernels/table/table.h"
#include "kernels/table/training.h"
#include "kernels/table/unique_keys.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/update_reader.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

class DynamicBagOp final : public CpuOp {
 public:
  explicit DynamicBagOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  using Op = at::DynamicEmbeddingBag;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return reader_.ForEachTable(context, [&](const Call& call) {
      return ReadTable(context, call.Index(Op::kParams), output_type(Op::kOutput),
                       [&](const Table& table) { return RunTable(call, table, threads); });
    });
  }

  absl::Status RunTable(const Call& call, const Table& table, const cpu::Threads& threads) const {
    TF_RETURN_IF_ERROR(CheckAnchor(call.Input(Op::kAnchor), table));
    TF_ASSIGN_OR_RETURN(const auto inputs, reader_.Read(call, call.Input(Op::kAnchor)));
    TF_RETURN_IF_ERROR(inputs.CheckSplits());
    return VisitElementType(output_type(Op::kOutput), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto pooled, AllocatePooled<T>(call, inputs));
      dynamic::Pool<T>::Run(table, inputs.As<T>().bags, inputs.pooling, pooled.output,
                            pooled.argmax, threads);
      return absl::OkStatus();
    });
  }

  LookupReader reader_;
};

class DynamicLookupOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableLookup;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& key_tensor = context->input(Op::kKeys);
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(key_tensor));
    const tf::DataType dtype = output_type(Op::kValues);
    return ReadTable(context, kTableInput, dtype, [&](const Table& table) -> absl::Status {
      TF_RETURN_IF_ERROR(CheckAnchor(context->input(Op::kAnchor), table));
      TF_ASSIGN_OR_RETURN(const auto shape, RowsShape(key_tensor, table));
      TF_ASSIGN_OR_RETURN(auto* values, AllocateOutput(context, Op::kValues, shape));
      TF_ASSIGN_OR_RETURN(auto* exists, AllocateOutput(context, Op::kExists, key_tensor.shape()));
      dynamic::Gather(table, keys, DataOf<char>(*values), DataOf<bool>(*exists), threads);
      return absl::OkStatus();
    });
  }
};

class UniqueKeysOp final : public CpuOp {
 public:
  explicit UniqueKeysOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("padded", &pooling_.padded));
    OP_REQUIRES_OK(context, context->GetAttr("padding_index", &pooling_.padding_index));
    OP_REQUIRES_OK(context, context->GetAttr("num_shards", &shards_));
    OP_REQUIRES(context, shards_ <= dynamic::kParts,
                Invalid("num_shards can be at most ", dynamic::kParts, "."));
  }

 private:
  using Op = at::UniqueKeys;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    const dynamic::UniqueKeys unique(keys, KeyFilter(pooling_), threads);
    const tf::TensorShape shape({unique.CountIn(dynamic::PartRange())});
    TF_ASSIGN_OR_RETURN(auto* distinct, AllocateOutput(context, Op::kUniqueKeys, shape));
    TF_ASSIGN_OR_RETURN(auto* numbers,
                        AllocateOutput(context, Op::kNumbers, context->input(Op::kKeys).shape()));
    TF_ASSIGN_OR_RETURN(auto* occurrences, AllocateOutput(context, Op::kOccurrences, shape));
    TF_ASSIGN_OR_RETURN(auto* sizes, AllocateOutput(context, Op::kShardSizes, {shards_}));
    unique.Write(DataOf<int64_t>(*distinct), DataOf<int64_t>(*occurrences),
                 DataOf<int32_t>(*numbers), threads);
    for (int shard = 0; shard < shards_; ++shard) {
      sizes->vec<int64_t>()(shard) = unique.CountIn(dynamic::PartRange::OfShard(shard, shards_));
    }
    return absl::OkStatus();
  }

  Pooling pooling_;
  int shards_ = 1;
};

class CountOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableCount;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    const tf::Tensor& occurrences = context->input(Op::kOccurrences);
    if (occurrences.NumElements() != 0 && occurrences.NumElements() != keys.size) {
      return Invalid("occurrences must be empty, or have an element for each key.");
    }
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      table.Count(keys, DataOf<const int64_t>(occurrences));
      return absl::OkStatus();
    });
  }
};

class DynamicUpdateOp final : public CpuOp {
 public:
  explicit DynamicUpdateOp(tf::OpKernelConstruction* context) : CpuOp(context), step_(context) {}

 private:
  using Op = at::DynamicTableUpdate;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return WriteTable(context, step_.dtype(), [&](Table& table) {
      return VisitElementType(step_.dtype(), [&](auto element) {
        return RunAs<decltype(element)>(context, table, threads);
      });
    });
  }

  template <typename T>
  absl::Status RunAs(tf::OpKernelContext* context, Table& table,
                     const cpu::Threads& threads) const {
    using V = Accumulator<T>;
    const int64_t width = table.options().type.width;
    const tf::Tensor& initial = context->input(Op::kInitialSlots);
    TF_ASSIGN_OR_RETURN(const auto update, step_.ReadStep<T>(context, initial.NumElements()));
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    TF_ASSIGN_OR_RETURN(
        const auto gradient,
        ReadSlices<V>(context->input(Op::kKeys), context->input(Op::kValues), {0, width, {width}}));
    dynamic::Training<T>::Step(table, update, DataOf<const double>(initial), keys, gradient.values,
                               threads);
    return absl::OkStatus();
  }

  StepReader step_;
};

REGISTER_KERNEL_BUILDER(Name("DynamicEmbeddingBag").Device(tf::DEVICE_CPU), DynamicBagOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableLookup").Device(tf::DEVICE_CPU), DynamicLookupOp);
REGISTER_KERNEL_BUILDER(Name("UniqueKeys").Device(tf::DEVICE_CPU), UniqueKeysOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableCount").Device(tf::DEVICE_CPU), CountOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableUpdate").Device(tf::DEVICE_CPU), DynamicUpdateOp);

}  // namespace
}  // namespace tf_embeddingbag
