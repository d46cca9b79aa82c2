// A lookup's backward pass and a step of an optimizer in one: each row's gradient is applied while
// it is in cache, and never stored.

#ifndef KERNELS_CPU_UPDATE_BAG_UPDATE_H_
#define KERNELS_CPU_UPDATE_BAG_UPDATE_H_

#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/update.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/update/penalty.h"

namespace tf_embeddingbag::cpu {

// For a float or double table and all of its uses. With one use, it gives the bits of Backward
// followed by SparseUpdate. Returns false, having changed nothing, if an id is an error. The
// gradient of any `penalty` is added, also for the rows that no use has.
template <typename V>
[[nodiscard]] bool UpdateFromBags(const Update<V>& update, const std::vector<Use<V>>& uses,
                                  const Threads& threads, const Penalty<V>& penalty = {});

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_BAG_UPDATE_H_
