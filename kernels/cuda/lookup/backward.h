// The backward pass. The table's gradient is the forward pass of the transposed batch: group the
// entries by id, then combine their bags' upstream rows.

#ifndef KERNELS_CUDA_LOOKUP_BACKWARD_H_
#define KERNELS_CUDA_LOOKUP_BACKWARD_H_

#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/cuda/lookup/lookups.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

template <typename T>
struct Backward {
  // Takes an upstream and a Gradients for each lookup. After a fault it writes nothing.
  [[nodiscard]] static Fault Run(const std::vector<DeviceLookup<T>>& lookups,
                                 const std::vector<Upstream<T>>& upstreams,
                                 const std::vector<Gradients<T>>& gradients, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_LOOKUP_BACKWARD_H_
