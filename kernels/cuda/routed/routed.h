// Routed matmul: group the rows by route, then one matrix product for each group.

#ifndef KERNELS_CUDA_ROUTED_ROUTED_H_
#define KERNELS_CUDA_ROUTED_ROUTED_H_

#include "kernels/core/routed.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

// Both return false, having written nothing, if a route is out of range.
template <typename T>
struct Routed {
  [[nodiscard]] static bool Run(const RoutedProduct<T>& product, Device& device);
  [[nodiscard]] static bool Run(const RoutedGradients<T>& pass, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_ROUTED_ROUTED_H_
