// Groups the entries of a sparse tensor by some of their coordinates.

#ifndef KERNELS_CPU_GROUP_COORDINATES_H_
#define KERNELS_CPU_GROUP_COORDINATES_H_

#include <cstdint>
#include <vector>

#include "kernels/core/axes.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// The largest coordinate on each axis, as unsigned: a negative one is larger than any size.
std::vector<uint64_t> LargestCoordinates(Coordinates coordinates, const Threads& threads);

// Groups entries that agree on `axes`, in lexicographic order; without axes there is always one
// group. The result has no keys, and no items if the entries are in order already.
Groups<Position> GroupByCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                                    const Threads& threads);

// Writes each group's coordinates, with zeros in the columns that no axis names.
void WriteGroupCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                           const Groups<Position>& groups, Matrix<int64_t> output,
                           const Threads& threads);

// Writes the number of each entry's group.
void WriteGroupOfEntries(const Groups<Position>& groups, int32_t* group_of, const Threads& threads);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_GROUP_COORDINATES_H_
