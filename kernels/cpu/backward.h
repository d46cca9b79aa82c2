// The backward pass. It is the forward pass on the transpose: group the entries by id, and for each
// id sum the upstream rows of the bags that hold it.

#ifndef KERNELS_CPU_BACKWARD_H_
#define KERNELS_CPU_BACKWARD_H_

#include <cstdint>
#include <optional>

#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/entries.h"
#include "kernels/cpu/group.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/threads.h"

namespace tf_embeddingbag::cpu {

template <typename Weight>
struct Transpose {
  Groups<Entry<Weight>> by_id;  // Its keys are the rows that get a gradient.
  Buffer<Weight> divisors;      // Null for a combiner that has none.
};

// What the forward pass and the rest of the model hand back: a row of each for every bag.
template <typename T>
struct Upstream {
  Matrix<const T> gradient;
  Matrix<const int32_t> argmax;  // Only under `max`.
};

// Where the gradients go. A null pointer means that one is not wanted.
template <typename T>
struct Gradients {
  // Dense: the shape of the table. Otherwise a row for each key of the transpose.
  Matrix<T> table;
  bool dense = false;
  Accumulator<T>* weights = nullptr;
};

// In two steps, because the size of a sparse gradient is known only after the first.
template <typename T>
struct Backward {
  // Empty if an id is an error; IdFilter::FindError tells which.
  static std::optional<Transpose<Accumulator<T>>> GroupById(const Lookup<T>& lookup,
                                                            const Threads& threads);

  static void Run(const Lookup<T>& lookup, const Transpose<Accumulator<T>>& transpose,
                  const Upstream<T>& upstream, const Gradients<T>& gradients,
                  const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_BACKWARD_H_
