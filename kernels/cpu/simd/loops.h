// The SIMD loops. Each is compiled for several instruction sets, and runs on the best one that the
// CPU has. They know nothing of padding or threads, and most see only addresses that were checked.

#ifndef KERNELS_CPU_SIMD_LOOPS_H_
#define KERNELS_CPU_SIMD_LOOPS_H_

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"

namespace tf_embeddingbag::cpu {

// The rows that one task reads, in groups. It is large, and deliberately left uninitialized.
template <typename T>
struct Worklist {
  template <typename Element>
  explicit Worklist(Matrix<Element> source)
      : width(source.width),
        prefetch(source.Bytes() > (source.RowBytes() < kCacheLineBytes ? kL2Bytes : kL1Bytes)) {}

  // Takes the task's groups, with entries counted from its first.
  void SetGroups(const Task task, const Splits all) {
    groups = task.groups;
    splits[0] = 0;
    for (int i = 1; i < task.groups; ++i) {
      splits[i] = static_cast<int32_t>(all[task.first_group + i] - task.begin);
    }
    splits[groups] = static_cast<int32_t>(task.end - task.begin);
  }

  int size() const { return splits[groups]; }

  // Prefetching a source that is in cache only costs instructions. But among many tables even a
  // small one is cold at each call, and then it pays unless several rows share a line.
  static constexpr int64_t kL1Bytes = 32 << 10;
  static constexpr int64_t kL2Bytes = 512 << 10;

  int64_t width;
  bool prefetch;
  int groups = 0;
  int32_t splits[kMaxTaskSize + 1];
  // One of each of these for every entry:
  const T* rows[kMaxTaskSize];
  Accumulator<T> weights[kMaxTaskSize];
  int32_t positions[kMaxTaskSize];  // In the batch's ids.
};

// Where the result for group g of a worklist goes.
template <typename T>
struct Destination {
  // Row g of `rows`, or row targets[g], after division by divisors[g] if there are any.
  T* rows = nullptr;
  const int64_t* targets = nullptr;
  const Accumulator<T>* divisors = nullptr;
  // If set, row g of this instead, neither divided nor rounded.
  Accumulator<T>* unfinished = nullptr;
};

// An argmax, as the gradient of `max` reads it: an entry counts only in the columns c where
// winners[entry][c] is its position. Null where the combiner is another.
using Winners = const int32_t* const*;

template <typename T>
struct Reduce {
  // Each group's sum of weight × row.
  static void Sum(const Worklist<T>& list, Winners winners, const Destination<T>& destination);

  // The same for a task's bags, straight from their ids, which saves a tenth of the time. Returns
  // false, having written nothing, unless every id names a row.
  static bool SumInPlace(const Lookup<T>& lookup, const Task& task,
                         const Destination<T>& destination);

  // Each group's maximum of weight × row, with the winning positions in row g of `argmax`.
  static void Max(const Worklist<T>& list, const Destination<T>& destination, int32_t* argmax);
};

template <typename T>
struct Rows {
  // dots[i] = first[i] · second[i]. With `winners`, over the columns that positions[i] won.
  static void Dot(int count, const T* const* first, const T* const* second, int64_t width,
                  Accumulator<T>* dots, Winners winners = nullptr,
                  const int32_t* positions = nullptr);

  // Replaces `sums` with factor × (the part of `sums` that is at right angles to `row`).
  static void Reject(const T* row, Accumulator<T> squared_norm, Accumulator<T> factor,
                     int64_t width, Accumulator<T>* sums);

  // Divides an unfinished row and rounds it to T. A zero divisor gives zeros.
  static void Finish(const Accumulator<T>* sums, Accumulator<T> divisor, int64_t width, T* row);
};

template <typename T>
struct Updates {
  // Updates row ids[i] and its slots with gradients[i], for each i in order.
  static void Apply(const Update<T>& update, int count, const int64_t* ids,
                    const Accumulator<T>* const* gradients);
};

// A tile is a dense copy of kColumns columns of some consecutive rows of a table.
template <typename T>
struct Tiles {
  static constexpr int64_t kColumns = 128 / sizeof(Accumulator<T>);

  // Copies the columns from `first_column` on, with zeros past the end of a row.
  static void Pack(Matrix<const T> rows, int64_t first_column, Accumulator<T>* tile);

  // For each entry, adds weight × (row `key` of the tile) to row bag - first_bag of `sums`.
  static void Accumulate(const Accumulator<T>* tile, const Entry<Accumulator<T>>* begin,
                         const Entry<Accumulator<T>>* end, int64_t first_bag, Accumulator<T>* sums);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SIMD_LOOPS_H_
