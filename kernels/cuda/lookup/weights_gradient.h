// The gradient of a lookup's weights.

#ifndef KERNELS_CUDA_LOOKUP_WEIGHTS_GRADIENT_H_
#define KERNELS_CUDA_LOOKUP_WEIGHTS_GRADIENT_H_

#include <cstdint>

#include "kernels/core/gradients.h"
#include "kernels/core/views.h"
#include "kernels/cuda/lookup/lookups.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

template <typename T>
struct WeightsGradient {
  // `bag_of` has the bag of each entry.
  static void Run(const DeviceLookup<T>& lookup, const typename Lookups<T>::Prepared& prepared,
                  const Upstream<T>& upstream, const int32_t* bag_of, Accumulator<T>* gradient,
                  Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_LOOKUP_WEIGHTS_GRADIENT_H_
