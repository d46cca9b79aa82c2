// ResourceSparseUpdate, ResourceEmbeddingBagUpdate and MergeSlices.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/update.h"
#include "kernels/cpu/bag_update.h"
#include "kernels/cpu/balance.h"
#include "kernels/cpu/merge.h"
#include "kernels/cpu/sparse_update.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_op.h"
#include "kernels/shared/lookup_inputs.h"
#include "kernels/shared/tables.h"
#include "kernels/shared/update_reader.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class SparseUpdateOp final : public CpuOp {
 public:
  explicit SparseUpdateOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return VisitElementType(reader_.dtype(), [&](auto element) -> absl::Status {
      using T = decltype(element);
      const Call call = reader_.PastSlots({context, 0, 1});
      Tables variables;
      TF_RETURN_IF_ERROR(reader_.Open(context, variables));
      TF_ASSIGN_OR_RETURN(const auto update, reader_.ReadUpdate<T>(context, variables));
      TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(variables[0]));
      TF_ASSIGN_OR_RETURN(
          const auto gradient,
          ReadSlices<Accumulator<T>>(call.Input(kIndices), call.Input(kSliceValues), shape));
      TF_RETURN_IF_ERROR(CheckSliceIds(call.Input(kIndices), shape.rows));
      cpu::SparseUpdate<T>::Run(update, gradient, threads);
      return absl::OkStatus();
    });
  }

  UpdateReader reader_;
};

class BagUpdateOp final : public CpuOp {
 public:
  explicit BagUpdateOp(tf::OpKernelConstruction* context)
      : CpuOp(context), updates_(context), lookups_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const int count = lookups_.tables();
    Tables variables;
    TF_RETURN_IF_ERROR(updates_.Open(context, variables));
    std::vector<LookupInputs> inputs(count);
    std::vector<double> costs(count);
    TF_RETURN_IF_ERROR(lookups_.ForEachTable(context, [&](const Call& call) -> absl::Status {
      TF_ASSIGN_OR_RETURN(inputs[call.table],
                          lookups_.ReadUnclipped(updates_.PastSlots(call), variables[call.table]));
      costs[call.table] = LookupCost(inputs[call.table], updates_.dtype());
      return inputs[call.table].CheckSplits();
    }));

    std::vector<absl::Status> outcomes(count);
    cpu::RunBalanced(costs, threads, [&](int table, const cpu::Threads& share) {
      const Call call = updates_.PastSlots({context, table, count});
      outcomes[table] = updates_.dtype() == tf::DT_FLOAT
                            ? RunTable<float>(call, variables, inputs[table], share)
                            : RunTable<double>(call, variables, inputs[table], share);
    });
    return lookups_.ForEachTable(context, [&](const Call& call) { return outcomes[call.table]; });
  }

  template <typename V>
  absl::Status RunTable(const Call& call, const Tables& variables, const LookupInputs& inputs,
                        const cpu::Threads& threads) const {
    TF_ASSIGN_OR_RETURN(const auto update,
                        updates_.ReadUpdate<V>(call.context, variables, call.table));
    const tf::Tensor& upstream = call.Input(kFusedUpstream);
    TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", upstream));
    const bool valid = cpu::UpdateFromBags(
        update, inputs.As<V>(), MatrixOf<const V>(upstream, update.table.width), threads);
    return valid ? absl::OkStatus() : inputs.BadIdError();
  }

  UpdateReader updates_;
  LookupReader lookups_;
};

class MergeSlicesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto table, ReadMergedShape(context));
    return context->input_dtype(1) == tf::DT_FLOAT ? RunAs<float>(context, table, threads)
                                                   : RunAs<double>(context, table, threads);
  }

  template <typename V>
  static absl::Status RunAs(tf::OpKernelContext* context, const TableShape& table,
                            const cpu::Threads& threads) {
    const tf::Tensor& indices = context->input(0);
    TF_ASSIGN_OR_RETURN(const auto slices, ReadSlices<V>(indices, context->input(1), table));
    TF_RETURN_IF_ERROR(CheckSliceIds(indices, table.rows));
    if (cpu::IsMerged(slices.ids, slices.values.rows)) {
      TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, 0, indices.shape()));
      auto* wide = DataOf<int64_t>(*ids);
      for (int64_t i = 0; i < slices.values.rows; ++i) wide[i] = slices.ids[i];
      context->set_output(1, context->input(1));
      return absl::OkStatus();
    }

    const cpu::Merger<V> merger(slices, table.rows, threads);
    TF_ASSIGN_OR_RETURN(const auto merged, AllocateMerged<V>(context, table, merger.count()));
    std::copy_n(merger.ids(), merger.count(), merged.ids);
    merger.ForEachRun(threads, [&](int64_t first, Matrix<const V> sums) {
      std::copy_n(sums.data, sums.rows * sums.width, merged.values.Row(first));
    });
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name("ResourceSparseUpdate").Device(tf::DEVICE_CPU), SparseUpdateOp);
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBagUpdate").Device(tf::DEVICE_CPU), BagUpdateOp);
REGISTER_KERNEL_BUILDER(Name("MergeSlices").Device(tf::DEVICE_CPU), MergeSlicesOp);

}  // namespace
}  // namespace tf_embeddingbag
