// ResourceSparseUpdate, ResourceEmbeddingBagUpdate and MergeSlices.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/update.h"
#include "kernels/cpu/runtime/balance.h"
#include "kernels/cpu/update/bag_update.h"
#include "kernels/cpu/update/merge.h"
#include "kernels/cpu/update/sparse_update.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/cpu/lookup_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/tables.h"
#include "kernels/tensorflow/readers/update_reader.h"
#include "ops/positions.h"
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
      Tables variables;
      TF_RETURN_IF_ERROR(reader_.Open(context, variables));
      TF_ASSIGN_OR_RETURN(const auto step, reader_.ReadSparse<T>(context, variables));
      TF_RETURN_IF_ERROR(CheckSliceIds(*step.indices, step.update.table.rows));
      cpu::SparseUpdate<T>::Run(step.update, step.gradient, threads);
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
    return updates_.dtype() == tf::DT_FLOAT ? RunAs<float>(context, threads)
                                            : RunAs<double>(context, threads);
  }

  template <typename V>
  absl::Status RunAs(tf::OpKernelContext* context, const cpu::Threads& threads) const {
    Tables variables;
    TF_RETURN_IF_ERROR(updates_.Open(context, variables));
    std::vector<UpdateReader::Fused<V>> steps;
    std::vector<double> costs;
    TF_RETURN_IF_ERROR(lookups_.ForEachTable(context, [&](const Call& call) -> absl::Status {
      TF_ASSIGN_OR_RETURN(const auto step, updates_.ReadFused<V>(call, variables, lookups_));
      steps.push_back(step);
      costs.push_back(LookupCost(step.inputs, updates_.dtype()));
      return step.inputs.CheckSplits();
    }));

    std::vector<absl::Status> outcomes(steps.size());
    cpu::RunBalanced(costs, threads, [&](int table, const cpu::Threads& share) {
      const auto& [inputs, update, upstream] = steps[table];
      const bool valid = cpu::UpdateFromBags(update, inputs.template As<V>(), upstream, share);
      outcomes[table] = valid ? absl::OkStatus() : inputs.BadIdError();
    });
    return lookups_.ForEachTable(context, [&](const Call& call) { return outcomes[call.table]; });
  }

  UpdateReader updates_;
  LookupReader lookups_;
};

class MergeSlicesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::MergeSlices;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto table, ReadMergedShape(context));
    return context->input_dtype(Op::kValues) == tf::DT_FLOAT
               ? RunAs<float>(context, table, threads)
               : RunAs<double>(context, table, threads);
  }

  template <typename V>
  static absl::Status RunAs(tf::OpKernelContext* context, const TableShape& table,
                            const cpu::Threads& threads) {
    const tf::Tensor& indices = context->input(Op::kIndices);
    TF_ASSIGN_OR_RETURN(const auto slices,
                        ReadSlices<V>(indices, context->input(Op::kValues), table));
    TF_RETURN_IF_ERROR(CheckSliceIds(indices, table.rows));
    if (cpu::IsMerged(slices.ids, slices.values.rows)) {
      TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, Op::kMergedIndices, indices.shape()));
      auto* wide = DataOf<int64_t>(*ids);
      for (int64_t i = 0; i < slices.values.rows; ++i) wide[i] = slices.ids[i];
      context->set_output(Op::kMergedValues, context->input(Op::kValues));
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
