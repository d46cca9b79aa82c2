// Groups the entries of a sparse tensor by some of their coordinates.

#ifndef KERNELS_CUDA_GROUP_COORDINATES_H_
#define KERNELS_CUDA_GROUP_COORDINATES_H_

#include <cstdint>
#include <vector>

#include "kernels/core/axes.h"
#include "kernels/core/views.h"
#include "kernels/cuda/group/group.h"
#include "kernels/cuda/group/survey.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

inline Column ColumnOf(Coordinates coordinates, int64_t axis) {
  if (coordinates.rows == 0) return {};
  return {Ids(coordinates.data + axis), coordinates.rows, coordinates.width};
}

// The largest coordinate on each axis, as unsigned: a negative one is larger than any size.
std::vector<uint64_t> LargestCoordinates(Coordinates coordinates, Device& device);

// Groups entries that agree on `axes`, in lexicographic order; without axes there is always one
// group. Also writes the number of each entry's group. The result's keys mean nothing.
Groups GroupByCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                          int32_t* group_of, Device& device);

// Writes each group's coordinates, with zeros in the columns that no axis names.
void WriteGroupCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                           const Groups& groups, Matrix<int64_t> output, Device& device);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_GROUP_COORDINATES_H_
