// The operands of a scan, which scores every vector of one matrix against every row of another.

#ifndef KERNELS_CORE_RETRIEVAL_H_
#define KERNELS_CORE_RETRIEVAL_H_

#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"

namespace tf_embeddingbag {

// Queries or rows. A query and a row that have the same id do not meet.
template <typename V>
struct Vectors {
  Vectors Range(int64_t begin, int64_t end) const {
    return {{values.Row(begin), end - begin, values.width}, ids + begin};
  }

  Matrix<const V> values;
  const int64_t* ids = nullptr;
};

// For each query, log Σ exp(query · row + bias) over the rows.
template <typename V>
struct Softmax {
  Vectors<V> queries;
  Vectors<V> rows;
  const V* biases = nullptr;  // One for each row.
};

// The highest of query · row. T is int8_t for quantized rows.
template <typename T>
struct Search {
  using V = Accumulator<T>;

  int64_t IdOf(int64_t row) const { return keys ? keys[row] : row; }

  Matrix<const V> queries;
  Matrix<const T> rows;
  int bits = 0;                   // Of quantized rows.
  const int64_t* keys = nullptr;  // Null if a row's id is its number.
  bool normalize = false;         // Whether rows are read at unit length.
  Pooling pooling;                // For its max_norm.
  int64_t k = 0;
  Splits exclusions;  // A group of `excluded` for each query.
  const int64_t* excluded = nullptr;
  Matrix<const int64_t> hidden;  // One row, of the ids that no query gets.
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_RETRIEVAL_H_
