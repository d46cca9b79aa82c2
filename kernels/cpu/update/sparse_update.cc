#include "kernels/cpu/update/sparse_update.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <variant>

#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/update/merge.h"

namespace tf_embeddingbag::cpu {
namespace {

// Rows in a task, for about this many bytes of gradient.
int64_t RowsPerTask(int64_t row_bytes) {
  constexpr int64_t kTaskBytes = 128 << 10;
  return std::min<int64_t>(CeilDiv(kTaskBytes, row_bytes), kMaxTaskSize);
}

// Applies the rows [begin, end) of a gradient whose ids `selects` accepts, in order.
template <typename T, typename Selects>
void ApplyInOrder(const Update<T>& update, const Slices<Accumulator<T>> gradient, int64_t begin,
                  int64_t end, Selects selects) {
  int64_t ids[kMaxTaskSize];
  const Accumulator<T>* values[kMaxTaskSize];
  while (begin < end) {
    int count = 0;
    for (; begin < end && count < kMaxTaskSize; ++begin) {
      ids[count] = gradient.ids[begin];
      values[count] = gradient.values.Row(begin);
      count += selects(ids[count]);
    }
    Updates<T>::Apply(update, count, ids, values);
  }
}

// Each thread reads all of the ids and takes those of its own rows, so that no sort is needed and
// the order within a row is kept.
template <typename T>
void ApplyDuplicatesOneByOne(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                             const Threads& threads) {
  const int64_t size = gradient.values.rows;
  const uint64_t parts =
      std::min<int64_t>(threads.count(), CeilDiv(size, RowsPerTask(gradient.values.RowBytes())));
  threads.Run(parts, [&](uint64_t part) {
    ApplyInOrder(update, gradient, 0, size, [=](int64_t id) {
      // Runs of 16 rows stay together, so that narrow rows in one cache line share a thread.
      return (MixInto(0, id >> 4) >> 32) * parts >> 32 == part;
    });
  });
}

}  // namespace

template <typename T>
void SparseUpdate<T>::Run(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                          const Threads& threads) {
  using V = Accumulator<T>;
  const int64_t size = gradient.values.rows;
  if (size == 0 || update.table.width == 0) return;

  if (IsMerged(gradient.ids, size)) {
    RunDistinct(update, gradient, threads);
  } else if (std::is_same_v<T, V> && std::holds_alternative<Sgd<V>>(update.rule) &&
             update.decay == 0) {
    ApplyDuplicatesOneByOne(update, gradient, threads);
  } else {
    const Merger<V> merger(gradient, update.table.rows, threads);
    merger.ForEachRun(threads, [&](int64_t first, Matrix<const V> sums) {
      const Slices<V> merged{Ids(merger.ids() + first), sums};
      ApplyInOrder(update, merged, 0, sums.rows, [](int64_t /*id*/) { return true; });
    });
  }
}

template <typename T>
void SparseUpdate<T>::RunDistinct(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                                  const Threads& threads) {
  if (update.table.width == 0) return;
  threads.RunRanges(gradient.values.rows, RowsPerTask(gradient.values.RowBytes()),
                    [&](int64_t begin, int64_t end) {
                      ApplyInOrder(update, gradient, begin, end,
                                   [](int64_t /*id*/) { return true; });
                    });
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(SparseUpdate);

}  // namespace tf_embeddingbag::cpu
