// The backward pass as the forward pass on the transpose: group the entries by id, and for each id
// sum the upstream rows of the bags that hold it.

#ifndef KERNELS_CPU_LOOKUP_GROUPED_BACKWARD_H_
#define KERNELS_CPU_LOOKUP_GROUPED_BACKWARD_H_

#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct GroupedBackward {
  // As Backward::Run, where the table's gradient is wanted. In place of each weight's gradient it
  // leaves the dot product of the entry's row and its bag's upstream row, or zero for an entry that
  // is left out. Those take no account of `max` or max_norm.
  [[nodiscard]] static bool Run(const Lookup<T>& lookup, const EntrySource<Accumulator<T>>& entries,
                                const Upstream<T>& upstream, const Gradients<T>& gradients,
                                const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_GROUPED_BACKWARD_H_
