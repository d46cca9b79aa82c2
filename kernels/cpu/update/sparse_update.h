// One step of an optimizer, on the rows that a sparse gradient names.

#ifndef KERNELS_CPU_UPDATE_SPARSE_UPDATE_H_
#define KERNELS_CPU_UPDATE_SPARSE_UPDATE_H_

#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct SparseUpdate {
  // Every id names a row. Each row is updated once, with the sum of its gradients; but plain SGD
  // on a 32-bit or 64-bit table applies them one by one, in order.
  static void Run(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                  const Threads& threads);

  // The same where no id repeats, in whatever order they are.
  static void RunDistinct(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                          const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_SPARSE_UPDATE_H_
