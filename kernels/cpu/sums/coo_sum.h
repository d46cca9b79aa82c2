// Sums the values of a sparse tensor: across the entries of each group, and along dense axes.

#ifndef KERNELS_CPU_SUMS_COO_SUM_H_
#define KERNELS_CPU_SUMS_COO_SUM_H_

#include <cstdint>
#include <vector>

#include "kernels/core/axes.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct CooSum {
  // Writes a row of `output` for each group.
  static void Forward(Matrix<const T> values, const std::vector<DenseAxis>& axes,
                      const Groups<Position>& groups, Matrix<T> output, const Threads& threads);

  // Gives each entry the row of its group, repeated along the summed axes. Returns false if an
  // element of `group_of` is not a row of `upstream`. The gradient must not be empty.
  [[nodiscard]] static bool Backward(Matrix<const T> upstream, const std::vector<DenseAxis>& axes,
                                     const int32_t* group_of, Matrix<T> gradient,
                                     const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SUMS_COO_SUM_H_
