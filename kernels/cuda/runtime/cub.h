// The two steps that CUB does.

#ifndef KERNELS_CUDA_RUNTIME_CUB_H_
#define KERNELS_CUDA_RUNTIME_CUB_H_

#include <cstdint>

#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

// Keys that are not negative, each with a position.
struct Pairs {
  int64_t* keys;
  int32_t* positions;
};

// Sorts stably by the low `bits` of the keys. Overwrites `pairs`, and may return other arrays.
Pairs SortPairs(Pairs pairs, int64_t size, int bits, Device& device);

// Replaces each value by the sum of it and all before it.
void AddUpInPlace(int32_t* values, int64_t size, Device& device);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_CUB_H_
