// How work is laid out on a GPU's threads.

#ifndef KERNELS_CUDA_RUNTIME_GRID_H_
#define KERNELS_CUDA_RUNTIME_GRID_H_

#include <algorithm>
#include <cstdint>
#include <new>
#include <type_traits>

#include "kernels/core/host_device.h"

namespace tf_embeddingbag::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockSize = 256;

// Groups of neighbouring threads, none of which straddles two warps.
struct Teams {
  // Teams in which a thread has a few of `items` to do, so that their loads overlap.
  static Teams Sharing(int64_t count, int64_t items) {
    int size = 1;
    while (size < kWarpSize && size * int64_t{4} < items) size *= 2;
    return {count, size};
  }

  int64_t count;
  int size;  // A power of two.
};

template <typename Body, typename = void>
inline constexpr bool kHasTeams = false;
template <typename Body>
inline constexpr bool kHasTeams<Body, std::void_t<decltype(Body::teams)>> = true;

// Left to itself, which is 0, nvcc may spill a few registers in order to fit one more block on a
// multiprocessor. Told that this many blocks will do, it takes registers freely instead.
template <typename Body>
inline constexpr int kEnoughBlocks = 0;

// The argument of one launch: a body for each run of blocks.
template <typename Body, int kCapacity>
class Grid {
 public:
  // Returns false if there is no room. A body with more threads than a whole launch can have would
  // have had no room for its data.
  bool Add(const Body& body) {
    int64_t threads = 0;
    if constexpr (kHasTeams<Body>) {
      threads = body.teams.count * body.teams.size;
    } else {
      threads = body.threads;
    }
    if (threads == 0) return true;
    const int64_t end = blocks() + (threads + kBlockSize - 1) / kBlockSize;
    if (count_ == kCapacity || end > INT32_MAX) return false;
    new (&slots_[count_].body) Body(body);
    starts_[++count_] = static_cast<int32_t>(end);
    return true;
  }

  int32_t blocks() const { return starts_[count_]; }

  struct Place {
    const Body& body;
    int64_t thread;  // Counted from the body's first. The last block may have some to spare.
  };

  EB_HOST_DEVICE Place Locate(int32_t block, int thread) const {
    int slot = 0;
    while (kCapacity > 1 && block >= starts_[slot + 1]) ++slot;
    return {slots_[slot].body, int64_t{block - starts_[slot]} * kBlockSize + thread};
  }

 private:
  union Slot {
    Slot() : unused(0) {}
    char unused;
    Body body;
  };

  Slot slots_[kCapacity];
  int32_t starts_[kCapacity + 1] = {};
  int count_ = 0;
};

// The most bodies that fit in the 4 KB that a kernel's arguments may take.
template <typename Body>
inline constexpr int kMaxBodies = std::clamp<int>(4000 / (sizeof(Body) + sizeof(int32_t)), 1, 64);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_GRID_H_
