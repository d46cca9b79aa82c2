// The arguments that the forward and backward passes have in common.

#ifndef KERNELS_CORE_LOOKUP_H_
#define KERNELS_CORE_LOOKUP_H_

#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"

namespace tf_embeddingbag {

// A table, a batch of bags of its ids, and how to pool them.
template <typename T>
struct Lookup {
  Matrix<const T> table;
  Bags<Accumulator<T>> bags;
  Pooling pooling;

  IdFilter filter() const { return IdFilter(pooling, table.rows); }
};

// What the forward pass writes: a row of each for every bag.
template <typename T>
struct Pooled {
  Matrix<T> output;
  Matrix<int32_t> argmax;  // Only under `max`.
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_LOOKUP_H_
