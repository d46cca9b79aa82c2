// The backward pass: the gradients of the table and of the weights.

#ifndef KERNELS_CPU_LOOKUP_BACKWARD_H_
#define KERNELS_CPU_LOOKUP_BACKWARD_H_

#include "kernels/core/gradients.h"
#include "kernels/core/lookup.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct Backward {
  // Returns false if an id is an error; IdFilter::FindError tells which.
  [[nodiscard]] static bool Run(const Lookup<T>& lookup, const Upstream<T>& upstream,
                                const Gradients<T>& gradients, const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_BACKWARD_H_
