// Puts entries that each name their bag, in any order, into CSR form.

#ifndef KERNELS_CPU_GROUP_SEGMENTS_H_
#define KERNELS_CPU_GROUP_SEGMENTS_H_

#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

struct Position {
  uint32_t key;
  int32_t position;
};

// Groups the positions 0 to size - 1 by their ids, which are in [0, limit).
Groups<Position> GroupPositions(Ids ids, int64_t size, int64_t limit, const Threads& threads);

// `size` segment ids, each in [0, count).
struct Segments {
  Ids ids;
  int64_t size = 0;
  int64_t count = 0;

  // Writes the count + 1 row splits of the sorted ids. Returns whether they are sorted already.
  bool WriteRowSplits(int64_t* row_splits) const;

  // Writes the positions 0 to size - 1, stably sorted by segment id.
  void WriteOrder(int64_t* order, const Threads& threads) const;
};

// A bag for each segment. Ids and weights are copied only if they are out of order.
template <typename Weight>
class SegmentBags {
 public:
  SegmentBags(const Segments& segments, Ids ids, const Weight* weights, const Threads& threads)
      : row_splits_(segments.count + 1),
        bags_{Splits::Ragged(segments.count, row_splits_.data()), ids, weights} {
    if (segments.WriteRowSplits(row_splits_.data())) return;
    ids_ = Buffer<int64_t>(segments.size);
    weights_ = Buffer<Weight>(weights ? segments.size : 0);
    segments.WriteOrder(ids_.data(), threads);
    for (int64_t i = 0; i < segments.size; ++i) {
      const int64_t position = ids_[i];
      ids_[i] = ids[position];
      if (weights) weights_[i] = weights[position];
    }
    bags_.ids = Ids(ids_.data());
    bags_.weights = weights_.data();
  }

  const Bags<Weight>& bags() const { return bags_; }

 private:
  Buffer<int64_t> row_splits_;
  Buffer<int64_t> ids_;
  Buffer<Weight> weights_;
  Bags<Weight> bags_;
};

// Numbers the bag of each entry of a sparse tensor, by all of its coordinates but the last. Returns
// whether all entries lie inside `shape`.
bool NumberBags(Matrix<const int64_t> coordinates, const int64_t* shape, int32_t* bags,
                const Threads& threads);

// Stably sorts each bag's part of `order` by the entries' last coordinate.
void OrderByLastAxis(Matrix<const int64_t> coordinates, Splits splits, int64_t* order,
                     const Threads& threads);

// Whether the first coordinates are not negative, and never decrease.
bool FirstColumnAscends(Matrix<const int64_t> coordinates, const Threads& threads);

// For such coordinates, all below `count`, writes the count + 1 row splits.
void SplitByFirstColumn(Matrix<const int64_t> coordinates, int64_t count, int64_t* row_splits,
                        const Threads& threads);

// Whether `order` counts up from 0.
bool IsInOrder(const int64_t* order, int64_t size, const Threads& threads);

// Writes values[order[i]] for each i. An element has 4 or 8 bytes.
void Reorder(const char* values, int element_bytes, const int64_t* order, int64_t size,
             char* reordered, const Threads& threads);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_GROUP_SEGMENTS_H_
