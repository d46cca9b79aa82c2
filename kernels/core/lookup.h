// The arguments that the forward and backward passes have in common.

#ifndef KERNELS_CORE_LOOKUP_H_
#define KERNELS_CORE_LOOKUP_H_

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

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_LOOKUP_H_
