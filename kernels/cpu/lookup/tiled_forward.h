// The forward pass for a batch that uses each row of a large table several times.
//
// In bag order every use of a row comes from memory. Here the ids are bucketed by blocks of rows.
// For each slab of columns, each block is copied once into a tile that fits the L2 cache, and
// all of its uses are served from there.

#ifndef KERNELS_CPU_LOOKUP_TILED_FORWARD_H_
#define KERNELS_CPU_LOOKUP_TILED_FORWARD_H_

#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct TiledForward {
  // Tiling changes the order of additions, so this looks at the input alone: never at the thread
  // count or the caches of this machine.
  static bool Pays(const Lookup<T>& lookup);

  // As Forward::Run, where Pays(lookup).
  [[nodiscard]] static bool Run(const Lookup<T>& lookup, Matrix<T> output, const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_TILED_FORWARD_H_
