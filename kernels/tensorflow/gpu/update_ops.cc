// ResourceSparseUpdate, ResourceEmbeddingBagUpdate and MergeSlices.

#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/group/gather.h"
#include "kernels/cuda/group/survey.h"
#include "kernels/cuda/update/merge.h"
#include "kernels/cuda/update/sparse_update.h"
#include "kernels/tensorflow/gpu/batch.h"
#include "kernels/tensorflow/gpu/gpu_op.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/tables.h"
#include "kernels/tensorflow/readers/update_reader.h"
#include "kernels/tensorflow/readers/use_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag::gpu {
namespace {

class SparseUpdateOp final : public GpuOp {
 public:
  explicit SparseUpdateOp(tf::OpKernelConstruction* context) : GpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return VisitElementType(reader_.dtype(), [&](auto element) -> absl::Status {
      using T = decltype(element);
      Tables variables;
      TF_RETURN_IF_ERROR(reader_.Open(context, variables));
      TF_ASSIGN_OR_RETURN(const auto step, reader_.ReadSparse<T>(context, variables));
      if (cuda::SparseUpdate<T>::Run(step.update, step.gradient, device)) return absl::OkStatus();
      return CheckSliceIds(device.OnHost(*step.indices), step.update.table.rows);
    });
  }

  UpdateReader reader_;
};

class BagUpdateOp final : public GpuOp {
 public:
  explicit BagUpdateOp(tf::OpKernelConstruction* context)
      : GpuOp(context), updates_(context), lookups_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return updates_.dtype() == tf::DT_FLOAT ? RunAs<float>(context, device)
                                            : RunAs<double>(context, device);
  }

  template <typename V>
  absl::Status RunAs(tf::OpKernelContext* context, Device& device) const {
    Tables variables;
    TF_RETURN_IF_ERROR(updates_.Open(context, variables));
    Batch<V> batch;
    std::vector<Update<V>> updates;
    std::vector<Upstream<V>> upstreams;
    TF_RETURN_IF_ERROR(lookups_.ForEachTable(context, [&](const Call& call) -> absl::Status {
      const int table = call.table;
      TF_ASSIGN_OR_RETURN(const auto found, lookups_.ReadUses<V>(context, updates_.variables(),
                                                                 table, variables[table]));
      TF_ASSIGN_OR_RETURN(const auto update, updates_.ReadUpdate<V>(context, variables, table));
      batch.Add(found.inputs[0]);
      updates.push_back(update);
      upstreams.push_back({found.uses[0].upstream, {}});
      return absl::OkStatus();
    }));
    const auto fault = cuda::BagUpdate<V>::Run(updates, batch.lookups(), upstreams, device);
    return batch.Explain(fault, lookups_, device);
  }

  UpdateReader updates_;
  UseReader lookups_;
};

class MergeSlicesOp final : public GpuOp {
 public:
  using GpuOp::GpuOp;

 private:
  using Op = at::MergeSlices;

  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return context->input_dtype(Op::kValues) == tf::DT_FLOAT ? RunAs<float>(context, device)
                                                             : RunAs<double>(context, device);
  }

  template <typename V>
  static absl::Status RunAs(tf::OpKernelContext* context, Device& device) {
    const tf::Tensor& indices = context->input(Op::kIndices);
    TF_ASSIGN_OR_RETURN(const auto table, ReadMergedShape(context));
    TF_ASSIGN_OR_RETURN(const auto slices,
                        ReadSlices<V>(indices, context->input(Op::kValues), table));
    const auto found = cuda::Survey(cuda::Column{slices.ids, slices.values.rows}, device);
    if (!found.IsBelow(table.rows)) return CheckSliceIds(device.OnHost(indices), table.rows);
    if (found.disorder == cuda::Findings::kAscends) {
      TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, Op::kMergedIndices, indices.shape()));
      cuda::WidenIds(slices.ids, slices.values.rows, DataOf<int64_t>(*ids), device);
      context->set_output(Op::kMergedValues, context->input(Op::kValues));
      return absl::OkStatus();
    }

    const cuda::Groups groups = cuda::GroupSlices(slices, table.rows, device);
    TF_ASSIGN_OR_RETURN(const auto merged, AllocateMerged<V>(context, table, groups.count()));
    cuda::WidenIds(Ids(groups.keys), groups.count(), merged.ids, device);
    cuda::SumSlices(slices, groups, merged.values.data, device);
    return absl::OkStatus();
  }
};

// Handles are always on the host. Naming the slots, of which there may be none, would have eager
// execution take the next input for one of them.
#define EB_REGISTER_UPDATE(name, Class)                   \
  EB_REGISTER_GPU_KERNEL(name, Class,                     \
                         .HostMemory("table")             \
                             .HostMemory("learning_rate") \
                             .HostMemory("earlier_steps") \
                             .HostMemory("weight_decay")  \
                             .HostMemory("settings"))

EB_REGISTER_UPDATE("ResourceSparseUpdate", SparseUpdateOp);
EB_REGISTER_UPDATE("ResourceEmbeddingBagUpdate", BagUpdateOp);
EB_REGISTER_GPU_KERNEL("MergeSlices", MergeSlicesOp, .HostMemory("num_rows"));

}  // namespace
}  // namespace tf_embeddingbag::gpu
