// An L1 and L2 penalty on the distinct rows of a batch, in a float or double table.

#ifndef KERNELS_CPU_UPDATE_PENALTY_H_
#define KERNELS_CPU_UPDATE_PENALTY_H_

#include <array>
#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// Those of the ids that name a row and that `pooling` keeps, once each and ascending.
struct DistinctRows {
  static DistinctRows Find(Ids ids, int64_t count, const Pooling& pooling, int64_t rows,
                           const Threads& threads);

  Buffer<int64_t> ids;
  int64_t count = 0;
};

template <typename V>
struct Penalty {
  // The sum of the sizes of the rows' elements, and that of their squares.
  std::array<double, 2> Norms(const Threads& threads) const;

  // Writes a row for each id.
  void WriteGradient(V* values, const Threads& threads) const;

  // Adds to the gradients of some rows, whose ids ascend. Sets done[i] for each ids[i] among them.
  void AddGradient(const int64_t* rows, Matrix<V> gradients, bool* done) const;

  Matrix<const V> table;
  const int64_t* ids = nullptr;  // Rows of the table, distinct and ascending.
  int64_t count = 0;
  std::array<V, 2> slopes{};  // Of the loss, by each of the norms.
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_PENALTY_H_
