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
// With one use, it gives the bits of that lookup's gradient followed by Step. With `counts`, it
// counts their occurrences too.
template <typename V>
void TrainFromBags(Table& table, const Update<V>& update, const double* initial_slots,
                   const std::vector<Use<V>>& uses, bool counts, const cpu::Threads& threads);

// For a rule that runs elsewhere: a row of `values` for each key, and as many of `slots` for each
// of `types` in turn, which are as wide as the table.
template <typename Byte>
struct State {
  Keys keys;
  std::vector<SlotType> types;
  Byte* values = nullptr;
  Byte* slots = nullptr;
};

// What the keys would train from. It changes nothing.
void ReadState(const Table& table, const State<char>& state, const cpu::Threads& threads);
// A step that ends with this state, for the keys that it admits. Of equal keys the last counts.
void WriteState(Table& table, const State<const char>& state, const cpu::Threads& threads);

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_TRAINING_H_
