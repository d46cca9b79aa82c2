// The backward pass for a narrow table that is small beside the batch, such as the weights of a
// linear model. Adding each entry straight into its row costs less than sorting the entries.

#ifndef KERNELS_CPU_LOOKUP_SCATTERED_BACKWARD_H_
#define KERNELS_CPU_LOOKUP_SCATTERED_BACKWARD_H_

#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct ScatteredBackward {
  static bool Pays(const Lookup<T>& lookup);

  // As GroupedBackward::Run, where Pays(lookup).
  [[nodiscard]] static bool Run(const Lookup<T>& lookup, const EntrySource<Accumulator<T>>& entries,
                                const Upstream<T>& upstream, const Gradients<T>& gradients,
                                const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_SCATTERED_BACKWARD_H_
