// The ops of a dynamic table that run in a model: lookups, counts and updates.

#include <cstdint>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/sparse_update.h"
#include "kernels/cpu_op.h"
#include "kernels/dynamic/reading.h"
#include "kernels/dynamic/table.h"
#include "kernels/dynamic/unique_keys.h"
#include "kernels/dynamic_resource.h"
#include "kernels/shared/lookup_reader.h"
#include "kernels/shared/update_reader.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

class DynamicBagOp final : public CpuOp {
 public:
  explicit DynamicBagOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  static constexpr int kAnchor = kMaxNorm + 1;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return reader_.ForEachTable(context, [&](const Call& call) {
      return ReadTable(context, call.Index(kParams), output_type(kOutput),
                       [&](const Table& table) { return RunTable(call, table, threads); });
    });
  }

  absl::Status RunTable(const Call& call, const Table& table, const cpu::Threads& threads) const {
    TF_RETURN_IF_ERROR(CheckAnchor(call.Input(kAnchor), table));
    TF_ASSIGN_OR_RETURN(const auto inputs, reader_.Read(call, call.Input(kAnchor)));
    TF_RETURN_IF_ERROR(inputs.CheckSplits());
    return VisitElementType(output_type(kOutput), [&](auto element) -> absl::Status {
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
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& key_tensor = context->input(1);
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(key_tensor));
    return ReadTable(context, 0, output_type(0), [&](const Table& table) -> absl::Status {
      TF_RETURN_IF_ERROR(CheckAnchor(context->input(2), table));
      TF_ASSIGN_OR_RETURN(const auto shape, RowsShape(key_tensor, table));
      TF_ASSIGN_OR_RETURN(auto* values, AllocateOutput(context, 0, shape));
      TF_ASSIGN_OR_RETURN(auto* exists, AllocateOutput(context, 1, key_tensor.shape()));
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
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(0)));
    const dynamic::UniqueKeys unique(keys, KeyFilter(pooling_), threads);
    const tf::TensorShape shape({unique.CountIn(dynamic::PartRange())});
    TF_ASSIGN_OR_RETURN(auto* distinct, AllocateOutput(context, 0, shape));
    TF_ASSIGN_OR_RETURN(auto* numbers, AllocateOutput(context, 1, context->input(0).shape()));
    TF_ASSIGN_OR_RETURN(auto* occurrences, AllocateOutput(context, 2, shape));
    TF_ASSIGN_OR_RETURN(auto* sizes, AllocateOutput(context, 3, {shards_}));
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
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(1)));
    const tf::Tensor& occurrences = context->input(2);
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
  enum Input : uint8_t { kTable, kKeys, kValues, kInitialSlots };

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
    const tf::Tensor& initial = context->input(kInitialSlots);
    TF_ASSIGN_OR_RETURN(auto update, step_.ReadStep<T>(context, initial.NumElements()));
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(kKeys)));
    TF_ASSIGN_OR_RETURN(
        const auto gradient,
        ReadSlices<V>(context->input(kKeys), context->input(kValues), {0, width, {width}}));
    if (std::visit([](const auto& rule) { return IsIdle(rule); }, update.rule)) {
      return absl::OkStatus();
    }
    std::vector<dynamic::SlotType> slots(initial.NumElements());
    for (size_t i = 0; i < slots.size(); ++i) {
      slots[i] = {absl::StrCat(step_.rule_name(), "/", i), update.IsRowwise() ? 1 : width,
                  DataOf<const double>(initial)[i]};
    }

    const cpu::Buffer<int64_t> rows = table.BeginStep(keys, slots, threads);
    // With the spare row.
    update.table = {table.rows().values().pages.As<T>(), table.rows().size() + 1, width};
    update.keys = table.rows().keys();
    for (size_t i = 0; i < slots.size(); ++i) {
      update.slots[i] = static_cast<V*>(table.SlotData(slots[i]));
    }
    cpu::SparseUpdate<T>::Run(update, {Ids(rows.data()), gradient.values}, threads);
    table.EndStep();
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
