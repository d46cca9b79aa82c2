// Copies rows and ids into another order.

#ifndef KERNELS_CUDA_GROUP_GATHER_H_
#define KERNELS_CUDA_GROUP_GATHER_H_

#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

// Row i of `to` becomes row order[i] of `from`. A row has an even number of bytes.
void GatherRows(const void* from, int64_t row_bytes, Ids order, int64_t count, void* to,
                Device& device);

// Copies `ids`, in 64 bits.
void WidenIds(Ids ids, int64_t count, int64_t* to, Device& device);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_GROUP_GATHER_H_
