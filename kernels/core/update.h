// The arguments of a sparse update.

#ifndef KERNELS_CORE_UPDATE_H_
#define KERNELS_CORE_UPDATE_H_

#include <array>
#include <cstdint>
#include <variant>

#include "kernels/core/rules.h"
#include "kernels/core/views.h"

namespace tf_embeddingbag {

// A sparse gradient: row i of `values` is for row ids[i] of a table. Ids may repeat.
template <typename V>
struct Slices {
  Ids ids;
  Matrix<const V> values;
};

// What to do with each row of a table that has a gradient.
template <typename T>
struct Update {
  Matrix<T> table;
  // Shaped like the table, or with a value for each row under a row-wise rule.
  std::array<Accumulator<T>*, kMaxSlots> slots;
  AnyRule<Accumulator<T>> rule;
  Accumulator<T> decay;  // The share of each weight to remove before the rule.
  uint64_t noise_key;    // For rounding a 16-bit table.
  // If set, a row's noise follows its key and not its place.
  const int64_t* keys = nullptr;

  bool IsRowwise() const { return std::holds_alternative<RowwiseAdagrad<Accumulator<T>>>(rule); }
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_UPDATE_H_
