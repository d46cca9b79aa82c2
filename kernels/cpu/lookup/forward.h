// The forward pass: one pooled row for each bag.

#ifndef KERNELS_CPU_LOOKUP_FORWARD_H_
#define KERNELS_CPU_LOOKUP_FORWARD_H_

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct Forward {
  // Writes all of `output`, and under `max` all of `argmax`, which has the same shape. Returns
  // false if an id is an error; IdFilter::FindError tells which.
  [[nodiscard]] static bool Run(const Lookup<T>& lookup, Matrix<T> output, Matrix<int32_t> argmax,
                                const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_FORWARD_H_
