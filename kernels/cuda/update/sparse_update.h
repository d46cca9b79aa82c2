// One step of an optimizer, on the rows that a gradient names.

#ifndef KERNELS_CUDA_UPDATE_SPARSE_UPDATE_H_
#define KERNELS_CUDA_UPDATE_SPARSE_UPDATE_H_

#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cuda/lookup/lookups.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {

template <typename T>
struct SparseUpdate {
  // Each row is updated once, with the sum of its gradients; but plain SGD on a 32-bit or 64-bit
  // table applies them one by one, in order. Returns false, having changed nothing, if an id is
  // not a row.
  [[nodiscard]] static bool Run(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                                Device& device);
};

template <typename V>
struct BagUpdate {
  // Backward and then SparseUpdate, for distinct tables that have one rule. The lookups have
  // neither `max` nor max_norm. After a fault it changes nothing.
  [[nodiscard]] static Fault Run(const std::vector<Update<V>>& updates,
                                 const std::vector<DeviceLookup<V>>& lookups,
                                 const std::vector<Upstream<V>>& upstreams, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_UPDATE_SPARSE_UPDATE_H_
