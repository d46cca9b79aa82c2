// One step of an optimizer on a table: admits new keys, updates rows and slots, and evicts.

#ifndef KERNELS_TABLE_TRAINING_H_
#define KERNELS_TABLE_TRAINING_H_

#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {

template <typename T>
struct Training {
  // `update` comes without its table and slots. `initial_slots` holds the first value of each of
  // its rule's slots, and `gradient` a row for each key.
  static void Step(Table& table, Update<T> update, const double* initial_slots, Keys keys,
                   Matrix<const Accumulator<T>> gradient, const cpu::Threads& threads);
};

// The same step for a float or double table, straight from its uses, whose ids are 64-bit keys.
// With one use, it gives the bits of that lookup's gradient followed by Step.
template <typename V>
void TrainFromBags(Table& table, const Update<V>& update, const double* initial_slots,
                   const std::vector<Use<V>>& uses, const cpu::Threads& threads);

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_TRAINING_H_
