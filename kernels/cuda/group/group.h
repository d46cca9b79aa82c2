// Group: sorts positions by key, stably, and finds the runs of equal keys.

#ifndef KERNELS_CUDA_GROUP_GROUP_H_
#define KERNELS_CUDA_GROUP_GROUP_H_

#include <cstdint>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cuda/runtime/cub.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/ranges.h"

namespace tf_embeddingbag::cuda {

// Keys in [0, limit], at the positions 0 to size - 1. Those that equal `limit` join no group.
struct Keys {
  static Keys Allocate(int64_t size, int64_t limit, Device& device) {
    return {{device.Scratch<int64_t>(size), device.Scratch<int32_t>(size)}, size, limit};
  }

  // The ids are all in [0, limit).
  static Keys Of(Ids ids, int64_t size, int64_t limit, Device& device);

  EB_HOST_DEVICE void Set(int64_t position, int64_t key) const {
    pairs.keys[position] = key;
    pairs.positions[position] = static_cast<int32_t>(position);
  }

  // Uses them up.
  Pairs Sort(Device& device) const;

  Pairs pairs;
  int64_t size;
  int64_t limit;
};

struct Groups {
  int64_t count() const { return ranges.splits.groups(); }

  Ranges ranges;           // Of `order`.
  const int32_t* order;    // The positions, by ascending key.
  const int32_t* ordinal;  // For each of `order`, the number of its group, counted from 1.
  const int64_t* starts;   // The offsets behind `ranges`.
  const int64_t* keys;     // Of each group.
};

// Waits for the stream once, to learn how many groups there are.
std::vector<Groups> Group(const std::vector<Keys>& keys, Device& device);

inline Groups Group(const Keys& keys, Device& device) {
  return Group(std::vector{keys}, device)[0];
}

// The number of bits in `value`.
inline int BitWidth(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_GROUP_GROUP_H_
