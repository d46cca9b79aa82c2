// Adds up the rows of a sparse gradient that have the same id.

#ifndef KERNELS_CPU_MERGE_H_
#define KERNELS_CPU_MERGE_H_

#include <algorithm>
#include <cstdint>

#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/pieces.h"
#include "kernels/cpu/schedule.h"
#include "kernels/cpu/segments.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/threads.h"

namespace tf_embeddingbag::cpu {

// Whether the ids ascend strictly, as those of one lookup's gradient do.
inline bool IsMerged(Ids ids, int64_t size) {
  for (int64_t i = 1; i < size; ++i) {
    if (ids[i - 1] >= ids[i]) return false;
  }
  return true;
}

template <typename V>
class Merger {
 public:
  // Every id is in [0, rows).
  Merger(const Slices<V>& slices, int64_t rows, const Threads& threads)
      : values_(slices.values), by_id_(GroupPositions(slices.ids, values_.rows, rows, threads)) {}

  int64_t count() const { return by_id_.count; }
  const int64_t* ids() const { return by_id_.keys.data(); }

  // Calls visit(first, sums) from many threads, while the sums are in cache. Row i of `sums` is for
  // ids()[first + i], and there are at most kMaxTaskSize.
  template <typename Visit>
  void ForEachRun(const Threads& threads, const Visit& visit) const {
    const int64_t width = values_.width;
    const Schedule schedule(by_id_.splits(), values_.RowBytes());
    const Pieces<V> pieces(schedule.pieces, width, /*with_argmax=*/false);
    threads.Run(schedule.tasks.size(), [&](int64_t index) {
      const Task& task = schedule.tasks[index];
      if (task.IsPiece()) return Sum(task, pieces.values(task.piece));
      const Buffer<V> sums(task.groups * width);
      Sum(task, sums.data());
      visit(task.first_group, Matrix<const V>{sums.data(), task.groups, width});
    });
    threads.Run(schedule.long_groups.size(), [&](int64_t index) {
      const LongGroup& hot_row = schedule.long_groups[index];
      visit(hot_row.group, Matrix<const V>{pieces.JoinSums(hot_row), 1, width});
    });
  }

 private:
  void Sum(const Task& task, V* sums) const {
    Worklist<V> list(values_);
    list.SetGroups(task, by_id_.splits());
    for (int i = 0; i < list.size(); ++i) {
      list.rows[i] = values_.Row(by_id_.items[task.begin + i].position);
    }
    std::fill_n(list.weights, list.size(), 1);
    Reduce<V>::Sum(list, nullptr, {sums});
  }

  Matrix<const V> values_;
  Groups<Position> by_id_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_MERGE_H_
