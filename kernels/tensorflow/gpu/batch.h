// The lookups of one call, gathered so that they can share launches.

#ifndef KERNELS_TENSORFLOW_GPU_BATCH_H_
#define KERNELS_TENSORFLOW_GPU_BATCH_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/quantized.h"
#include "kernels/cuda/lookup/lookups.h"
#include "kernels/tensorflow/gpu/gpu_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"

namespace tf_embeddingbag::gpu {

template <typename T>
class Batch {
 public:
  void Add(const LookupInputs& inputs, RowLayout layout = {}) {
    const auto* splits = inputs.row_splits ? DataOf<const int64_t>(*inputs.row_splits) : nullptr;
    lookups_.push_back({inputs.As<T>(), inputs.indices->NumElements(), splits, layout});
    inputs_.push_back(inputs);
  }

  const std::vector<cuda::DeviceLookup<T>>& lookups() const { return lookups_; }

  absl::Status Explain(cuda::Fault fault, const LookupReader& reader, Device& device) const {
    if (!fault) return absl::OkStatus();
    LookupInputs inputs = inputs_[*fault];
    const tf::Tensor indices = device.OnHost(*inputs.indices);
    const tf::Tensor splits = inputs.row_splits ? device.OnHost(*inputs.row_splits) : tf::Tensor();
    inputs.indices = &indices;
    inputs.row_splits = inputs.row_splits ? &splits : nullptr;
    const absl::Status status = inputs.CheckSplits();
    return reader.Blame(*fault, status.ok() ? inputs.CheckIds() : status);
  }

 private:
  std::vector<LookupInputs> inputs_;
  std::vector<cuda::DeviceLookup<T>> lookups_;
};

}  // namespace tf_embeddingbag::gpu

#endif  // KERNELS_TENSORFLOW_GPU_BATCH_H_
