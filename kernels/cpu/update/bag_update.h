// A lookup's backward pass and a step of an optimizer in one: each row's gradient is applied while
// it is in cache, and never stored.

#ifndef KERNELS_CPU_UPDATE_BAG_UPDATE_H_
#define KERNELS_CPU_UPDATE_BAG_UPDATE_H_

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/update/sparse_update.h"

namespace tf_embeddingbag::cpu {

// Gives the bits of Backward followed by SparseUpdate. The lookup has neither `max` nor max_norm.
// Returns false, having changed nothing, if an id is an error.
template <typename V>
[[nodiscard]] bool UpdateFromBags(const Update<V>& update, const Lookup<V>& lookup,
                                  Matrix<const V> upstream, const Threads& threads) {
  Gradients<V> gradients;
  gradients.consume = [&](const int64_t* ids, Matrix<const V> sums) {
    const V* rows[kMaxTaskSize];
    for (int64_t i = 0; i < sums.rows; ++i) rows[i] = sums.Row(i);
    Updates<V>::Apply(update, static_cast<int>(sums.rows), ids, rows);
  };
  // The strategy for small tables stores the gradient after all.
  Buffer<int64_t> ids;
  Buffer<V> values;
  Matrix<V> stored{nullptr, 0, update.table.width};
  gradients.allocate_table = [&](int64_t rows) {
    ids = Buffer<int64_t>(rows);
    values = Buffer<V>(rows * stored.width);
    stored = {values.data(), rows, stored.width};
    return TableGradient<V>{stored, ids.data()};
  };
  if (!Backward<V>::Run(lookup, {upstream, {}}, gradients, threads)) return false;
  SparseUpdate<V>::Run(update, {Ids(ids.data()), {stored.data, stored.rows, stored.width}},
                       threads);
  return true;
}

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_BAG_UPDATE_H_
