// The ops of a dynamic table that run in a model: lookups, counts and updates.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/table/reading.h"
#include "kernels/table/table.h"
#include "kernels/table/training.h"
#include "kernels/table/unique_keys.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/update_reader.h"
#include "kernels/tensorflow/readers/use_reader.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

// For RunJobs. A key costs a line of the index, and a row of a usual width.
double CostOf(int64_t keys) { return static_cast<double>(keys) * 4 * cpu::kCacheLineBytes; }

// Null if they are all ones.
absl::StatusOr<const int64_t*> ReadOccurrences(const tf::Tensor& occurrences, dynamic::Keys keys) {
  if (occurrences.NumElements() == 0) return nullptr;
  if (occurrences.NumElements() == keys.size) return DataOf<const int64_t>(occurrences);
  return Invalid("occurrences must be empty, or have an element for each key.");
}

class DynamicBagOp final : public FlaggedOp {
 public:
  explicit DynamicBagOp(tf::OpKernelConstruction* context)
      : FlaggedOp(context, "counts_unseen"), reader_(context) {}

 private:
  using Op = at::DynamicEmbeddingBag;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const int count = reader_.tables();
    std::vector<double> costs;
    for (Call call{context, 0, count}; call.table < count; ++call.table) {
      costs.push_back(CostOf(call.Input(Op::kIndices).NumElements()));
    }
    return RunJobs(costs, threads, [&](int index, const cpu::Threads& share) {
      const Call call{context, index, count};
      const auto run = [&](const Table& table) { return RunTable(call, table, share); };
      return reader_.Blame(
          index, ReadTable(context, call.Index(Op::kParams), output_type(Op::kOutput), run));
    });
  }

  absl::Status RunTable(const Call& call, const Table& table, const cpu::Threads& threads) const {
    TF_RETURN_IF_ERROR(CheckAnchor(call.Input(Op::kAnchor), table));
    TF_ASSIGN_OR_RETURN(const auto inputs, reader_.Read(call, call.Input(Op::kAnchor)));
    TF_RETURN_IF_ERROR(inputs.CheckSplits());
    return VisitElementType(output_type(Op::kOutput), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto pooled, AllocatePooled<T>(call, inputs));
      const int64_t unseen = dynamic::Pool<T>::Run(table, inputs.As<T>().bags, inputs.pooling,
                                                   pooled.output, pooled.argmax, threads);
      if (flag()) table.CountUnseen(unseen);
      return absl::OkStatus();
    });
  }

  LookupReader reader_;
};

class DynamicLookupOp final : public FlaggedOp {
 public:
  explicit DynamicLookupOp(tf::OpKernelConstruction* context)
      : FlaggedOp(context, "counts_unseen") {}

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
      return flag() ? CountUnseen(context, table, keys, DataOf<bool>(*exists)) : absl::OkStatus();
    });
  }

  static absl::Status CountUnseen(tf::OpKernelContext* context, const Table& table,
                                  dynamic::Keys keys, const bool* exists) {
    TF_ASSIGN_OR_RETURN(const int64_t* occurrences,
                        ReadOccurrences(context->input(Op::kOccurrences), keys));
    int64_t unseen = 0;
    for (int64_t i = 0; i < keys.size; ++i) {
      if (!exists[i]) unseen += occurrences ? std::clamp<int64_t>(occurrences[i], 0, kMaxCount) : 1;
    }
    table.CountUnseen(unseen);
    return absl::OkStatus();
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
    TF_ASSIGN_OR_RETURN(const int64_t* occurrences,
                        ReadOccurrences(context->input(Op::kOccurrences), keys));
    // As before a fused update, which counts by itself. Then it need not keep readers out.
    if (keys.size == 0) return DynamicResource::Find(context, kTableInput, tf::DT_INVALID).status();
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      table.Count(keys, occurrences);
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

class DynamicBagUpdateOp final : public FlaggedOp {
 public:
  explicit DynamicBagUpdateOp(tf::OpKernelConstruction* context)
      : FlaggedOp(context, "counts_occurrences"), step_(context), uses_(context) {
    OP_REQUIRES_OK(context, context->GetAttr("num_tables", &tables_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return step_.dtype() == tf::DT_FLOAT ? RunAs<float>(context, threads)
                                         : RunAs<double>(context, threads);
  }

  template <typename V>
  absl::Status RunAs(tf::OpKernelContext* context, const cpu::Threads& threads) const {
    const tf::Tensor& initial = context->input(tables_);
    TF_ASSIGN_OR_RETURN(const auto update, step_.ReadStep<V>(context, initial.NumElements()));
    std::vector<UsesOfTable<V>> uses(tables_);
    std::vector<double> costs;
    for (int i = 0; i < tables_; ++i) {
      TF_RETURN_IF_ERROR(ReadTable(context, i, step_.dtype(), [&](const Table& table) {
        const tf::Tensor anchor(step_.dtype(), {0, table.options().type.width});
        TF_ASSIGN_OR_RETURN(uses[i], uses_.ReadUses<V>(context, tables_ + 1, i, anchor));
        return uses[i].CheckSplits();
      }));
      costs.push_back(CostOf(uses[i].ids));
    }
    return RunJobs(costs, threads, [&](int i, const cpu::Threads& share) -> absl::Status {
      TF_ASSIGN_OR_RETURN(const auto resource, DynamicResource::Find(context, i, step_.dtype()));
      const tf::mutex_lock lock(resource->mutex);
      dynamic::TrainFromBags(resource->table, update, DataOf<const double>(initial), uses[i].uses,
                             flag(), share);
      return absl::OkStatus();
    });
  }

  StepReader step_;
  UseReader uses_;
  int tables_ = 0;
};

REGISTER_KERNEL_BUILDER(Name("DynamicEmbeddingBagUpdate").Device(tf::DEVICE_CPU),
                        DynamicBagUpdateOp);
REGISTER_KERNEL_BUILDER(Name("DynamicEmbeddingBag").Device(tf::DEVICE_CPU), DynamicBagOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableLookup").Device(tf::DEVICE_CPU), DynamicLookupOp);
REGISTER_KERNEL_BUILDER(Name("UniqueKeys").Device(tf::DEVICE_CPU), UniqueKeysOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableCount").Device(tf::DEVICE_CPU), CountOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableUpdate").Device(tf::DEVICE_CPU), DynamicUpdateOp);

}  // namespace
}  // namespace tf_embeddingbag
