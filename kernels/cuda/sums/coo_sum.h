// Sums the values of a sparse tensor: across the entries of each group, and along dense axes.

#ifndef KERNELS_CUDA_SUMS_COO_SUM_H_
#define KERNELS_CUDA_SUMS_COO_SUM_H_

#include <cstdint>
#include <vector>

#include "kernels/core/axes.h"
#include "kernels/core/views.h"
#include "kernels/cuda/group/group.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

template <typename T>
struct CooSum {
  // Writes a row of `output` for each group.
  static void Forward(Matrix<const T> values, const std::vector<DenseAxis>& axes,
                      const Groups& groups, Matrix<T> output, Device& device);

  // Gives each entry the row of its group, repeated along the summed axes. Returns false if an
  // element of `group_of` is not a row of `upstream`. The gradient must not be empty.
  [[nodiscard]] static bool Backward(Matrix<const T> upstream, const std::vector<DenseAxis>& axes,
                                     const int32_t* group_of, Matrix<T> gradient, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_SUMS_COO_SUM_H_
