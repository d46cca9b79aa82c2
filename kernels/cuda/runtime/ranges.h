// Groups of consecutive positions, with what the host must know of them to launch a kernel.

#ifndef KERNELS_CUDA_RUNTIME_RANGES_H_
#define KERNELS_CUDA_RUNTIME_RANGES_H_

#include <cstdint>

#include "kernels/core/views.h"

namespace tf_embeddingbag::cuda {

struct Ranges {
  static Ranges Uniform(int64_t groups, int64_t length) {
    return {Splits::Uniform(groups, length), groups * length, length};
  }

  Splits splits;  // The host may ask it only for groups().
  int64_t positions = 0;
  int64_t longest = 0;  // No group is longer.
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_RANGES_H_
