// Adds up rows that have been grouped, and hands the sums on before they are rounded.

#ifndef KERNELS_CPU_SUMS_GROUP_SUMS_H_
#define KERNELS_CPU_SUMS_GROUP_SUMS_H_

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/pieces.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {

namespace group_sums_internal {

// Sums a task's groups. Without an `order`, the rows are taken as they lie.
template <typename T>
void SumTask(Matrix<const T> values, const Position* order, Splits splits, const Task task,
             Accumulator<T>* sums) {
  Worklist<T> list(values);
  list.SetGroups(task, splits);
  list.prefetch &= order != nullptr;  // The hardware follows rows that are in order.
  for (int64_t i = task.begin; i < task.end; ++i) {
    list.rows[i - task.begin] = values.Row(order ? order[i].position : i);
  }
  std::fill_n(list.weights, list.size(), 1);
  Destination<T> destination;
  destination.unfinished = sums;
  Reduce<T>::Sum(list, nullptr, destination);
}

// Sums at most kMaxTaskSize rows into one.
template <typename T>
void SumAll(Matrix<const T> values, Accumulator<T>* sums) {
  const Task all{/*first_group=*/0, /*groups=*/1, /*begin=*/0, values.rows, /*piece=*/-1};
  SumTask(values, nullptr, Splits::Uniform(1, values.rows), all, sums);
}

// Short rows that lie one after another fill the registers if several are taken as one.
template <typename T>
void SumPiece(Matrix<const T> values, const Position* order, Splits splits, const Task& task,
              Accumulator<T>* sums) {
  constexpr int64_t kAbreast = 32;
  constexpr int64_t kMaxWidth = 16;
  const int64_t rows = (task.end - task.begin) / kAbreast;
  if (order || values.width > kMaxWidth || task.begin + rows * kAbreast != task.end) {
    return SumTask(values, order, splits, task, sums);
  }
  Accumulator<T> wide_sums[kAbreast * kMaxWidth];
  SumAll<T>({values.Row(task.begin), rows, kAbreast * values.width}, wide_sums);
  SumAll<Accumulator<T>>({wide_sums, kAbreast, values.width}, sums);
}

}  // namespace group_sums_internal

// Calls visit(first, sums) from many threads, while the sums are in cache. Row i of `sums` is for
// group first + i, and there are at most kMaxTaskSize. No group is empty. Groups without items take
// the rows in order.
template <typename T, typename Visit>
void ForEachRunOfSums(Matrix<const T> values, const Groups<Position>& groups,
                      const Threads& threads, const Visit& visit) {
  namespace internal = group_sums_internal;
  using V = Accumulator<T>;
  const Position* order = groups.items.data();
  const Schedule schedule(groups.splits(), values.RowBytes());
  const Pieces<V> pieces(schedule.pieces, values.width, /*with_argmax=*/false);
  threads.Run(schedule.tasks.size(), [&](int64_t index) {
    const Task& task = schedule.tasks[index];
    if (task.IsPiece()) {
      return internal::SumPiece(values, order, groups.splits(), task, pieces.values(task.piece));
    }
    if constexpr (std::is_same_v<T, V>) {
      if (!order && task.end - task.begin == task.groups) {  // Each row is its own sum.
        return visit(task.first_group,
                     Matrix<const V>{values.Row(task.begin), task.groups, values.width});
      }
    }
    const Buffer<V> sums(task.groups * values.width);
    internal::SumTask(values, order, groups.splits(), task, sums.data());
    visit(task.first_group, Matrix<const V>{sums.data(), task.groups, values.width});
  });
  threads.Run(schedule.long_groups.size(), [&](int64_t index) {
    const LongGroup& group = schedule.long_groups[index];
    visit(group.group, Matrix<const V>{pieces.JoinSums(group), 1, values.width});
  });
}

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SUMS_GROUP_SUMS_H_
