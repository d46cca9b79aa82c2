// What a backward pass reads and writes.

#ifndef KERNELS_CORE_GRADIENTS_H_
#define KERNELS_CORE_GRADIENTS_H_

#include <cstdint>
#include <functional>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"

namespace tf_embeddingbag {

// What the forward pass and the rest of the model hand back: a row of each for every bag.
template <typename T>
struct Upstream {
  Matrix<const T> gradient;
  Matrix<const int32_t> argmax;  // Only under `max`.
};

// A lookup as the update of its table sees it. It has neither `max` nor max_norm.
template <typename V>
struct Use {
  Bags<V> bags;
  Pooling pooling;
  Matrix<const V> upstream;
};

template <typename T>
struct TableGradient {
  Matrix<T> values;
  int64_t* ids = nullptr;  // If sparse, which row of the table each row of values is for.
};

// Where the gradients go.
template <typename T>
struct Gradients {
  // Whether the table's has all of its rows, or only those in use, in ascending order.
  bool dense = false;
  // Called once, when that number of rows is known. Throws std::bad_alloc if it fails. Null if
  // the gradient is not wanted.
  std::function<TableGradient<T>(int64_t rows)> allocate_table;
  Accumulator<T>* weights = nullptr;  // Null if not wanted.
  // If set, a strategy may call this in place of allocate_table: from many threads, with runs of
  // finished rows that it may change, and only once all ids are known to be good. Not under
  // max_norm.
  std::function<void(const int64_t* ids, Matrix<Accumulator<T>> rows)> consume = nullptr;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_GRADIENTS_H_
