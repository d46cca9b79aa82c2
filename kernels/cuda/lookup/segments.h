// Puts entries that each name their bag, in any order, into CSR form.

#ifndef KERNELS_CUDA_LOOKUP_SEGMENTS_H_
#define KERNELS_CUDA_LOOKUP_SEGMENTS_H_

#include <cstdint>
#include <vector>

#include "kernels/core/axes.h"
#include "kernels/core/views.h"
#include "kernels/cuda/group/gather.h"
#include "kernels/cuda/group/survey.h"
#include "kernels/cuda/lookup/lookups.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

// For ids that never decrease and are in [0, count), writes the count + 1 row splits.
void WriteRowSplits(const Column& sorted, int64_t count, int64_t* row_splits, Device& device);

// Segment ids, each in [0, count).
struct Segments {
  // Writes the row splits, and the positions stably sorted by segment. `order` may be null if
  // they are sorted already.
  void WriteBags(int64_t* row_splits, int64_t* order, Device& device) const;

  // Gives a lookup of the same entries a bag for each segment. Its ids and weights are copied only
  // if they are out of order.
  template <typename T>
  DeviceLookup<T> Arrange(Lookup<T> lookup, Device& device) const {
    auto* row_splits = device.Scratch<int64_t>(count + 1);
    auto& bags = lookup.bags;
    bags.splits = Splits::Ragged(count, row_splits);
    auto* order = device.Scratch<int64_t>(are_sorted ? 0 : ids.size);
    WriteBags(row_splits, order, device);
    if (order && bags.weights) {
      auto* weights = device.Scratch<Accumulator<T>>(ids.size);
      GatherRows(bags.weights, sizeof(*weights), Ids(order), ids.size, weights, device);
      bags.weights = weights;
    }
    if (order) bags.ids = ReplaceByIds(order, bags.ids, device);
    return {lookup, ids.size, row_splits};
  }

  // Turns each of `order` into the id at that position.
  Ids ReplaceByIds(int64_t* order, Ids entries, Device& device) const;

  Column ids;
  int64_t count;
  bool are_sorted;
};

// The bags of a sparse tensor, by all of its coordinates but the last, with each bag's entries in
// the order of the last. `largest` is from LargestCoordinates, and lies within `shape`.
void WriteSparseBags(Coordinates coordinates, const std::vector<uint64_t>& largest,
                     const int64_t* shape, int64_t bags, int64_t* row_splits, int64_t* order,
                     Device& device);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_LOOKUP_SEGMENTS_H_
