// Adds up the rows of a sparse gradient that have the same id.

#ifndef KERNELS_CPU_UPDATE_MERGE_H_
#define KERNELS_CPU_UPDATE_MERGE_H_

#include <cstdint>

#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/sums/group_sums.h"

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
    ForEachRunOfSums(values_, by_id_, threads, visit);
  }

 private:
  Matrix<const V> values_;
  Groups<Position> by_id_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_MERGE_H_
