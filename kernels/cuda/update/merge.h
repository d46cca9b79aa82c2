// Adds up the rows of a sparse gradient that have the same id.

#ifndef KERNELS_CUDA_UPDATE_MERGE_H_
#define KERNELS_CUDA_UPDATE_MERGE_H_

#include <cstdint>

#include "kernels/core/update.h"
#include "kernels/cuda/combine/combine.h"
#include "kernels/cuda/group/group.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

// Every id is in [0, rows).
template <typename V>
Groups GroupSlices(const Slices<V>& slices, int64_t rows, Device& device) {
  return Group(Keys::Of(slices.ids, slices.values.rows, rows, device), device);
}

// Writes a row of `sums` for each group.
template <typename V>
void SumSlices(const Slices<V>& slices, const Groups& groups, V* sums, Device& device) {
  Combine<V>::Run({{slices.values, groups.ranges, Ids(groups.order), {sums}}}, device);
}

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_UPDATE_MERGE_H_
