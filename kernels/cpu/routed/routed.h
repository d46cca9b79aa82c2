// Routed matmul: group the rows by route, then one matrix product for each block of a group.

#ifndef KERNELS_CPU_ROUTED_ROUTED_H_
#define KERNELS_CPU_ROUTED_ROUTED_H_

#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// The rows of a batch, keyed by their routes.
using Routing = Groups<Position>;

// `weights` and `bias` have a row for each route. One of `weights` is a whole matrix, [in, out].
// Each function writes all of its result, which must not be empty.
template <typename T>
struct Routed {
  // `bias` may have no data.
  static void Forward(const Routing& routing, Matrix<const T> x, Matrix<const T> weights,
                      Matrix<const T> bias, Matrix<T> output, const Threads& threads);

  static void InputGradient(const Routing& routing, Matrix<const T> upstream,
                            Matrix<const T> weights, Matrix<T> gradient, const Threads& threads);

  static void WeightsGradient(const Routing& routing, Matrix<const T> upstream, Matrix<const T> x,
                              Matrix<T> gradient, const Threads& threads);

  static void BiasGradient(const Routing& routing, Matrix<const T> upstream, Matrix<T> gradient,
                           const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_ROUTED_ROUTED_H_
