// One step of an optimizer on a table: admits new keys, updates rows and slots, and evicts.

#ifndef KERNELS_TABLE_TRAINING_H_
#define KERNELS_TABLE_TRAINING_H_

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

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_TRAINING_H_
