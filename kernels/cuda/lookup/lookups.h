// The steps that the forward and backward passes share.

#ifndef KERNELS_CUDA_LOOKUP_LOOKUPS_H_
#define KERNELS_CUDA_LOOKUP_LOOKUPS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/core/lookup.h"
#include "kernels/core/quantized.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/ranges.h"

namespace tf_embeddingbag::cuda {

// A lookup whose arrays are on the device, where the host cannot read its splits.
template <typename T>
struct DeviceLookup : Lookup<T> {
  int64_t id_count = 0;
  const int64_t* row_splits = nullptr;  // Those of `bags`, unless its bags all have one length.
  RowLayout layout = {};                // If T is int8_t.
};

// The number of the first lookup whose splits or ids are wrong, if any are.
using Fault = std::optional<int>;

template <typename T>
struct Lookups {
  using V = Accumulator<T>;

  struct Prepared {
    Ranges bags;
    const V* divisors = nullptr;  // For each bag, under `mean` and `sqrtn`.
  };

  // Checks the lookups, and unless one has a fault fills `prepared`. Waits for the stream once,
  // but not if all have dense ids and skip those out of range.
  static Fault Prepare(const std::vector<DeviceLookup<T>>& lookups, std::vector<Prepared>& prepared,
                       Device& device);

  // For each entry, `weights` (null means ones) times the factor that brings its row within
  // max_norm. Without max_norm, they are returned as they are.
  static const V* Clipped(const DeviceLookup<T>& lookup, const V* weights, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_LOOKUP_LOOKUPS_H_
