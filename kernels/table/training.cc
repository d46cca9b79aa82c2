#include "kernels/table/training.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/update/joined_bags.h"
#include "kernels/cpu/update/sparse_update.h"
#include "kernels/table/rows.h"
#include "kernels/table/table.h"
#include "kernels/table/unique_keys.h"

namespace tf_embeddingbag::dynamic {
namespace {

// Their names are stored in files.
template <typename Rule>
std::vector<SlotType> SlotsOf(const Rule& /*rule*/, int64_t width, const double* initial) {
  std::vector<SlotType> slots(Rule::kSlots);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i] = {std::string(Rule::kName) + "/" + std::to_string(i), kIsRowwise<Rule> ? 1 : width,
                initial[i]};
  }
  return slots;
}

// `apply` is a function of cpu::SparseUpdate.
template <typename T, typename Apply>
void RunStep(Table& table, Update<T> update, const double* initial_slots, Keys keys,
             const int64_t* occurrences, Matrix<const Accumulator<T>> gradient, Apply apply,
             const cpu::Threads& threads) {
  if (std::visit([](const auto& rule) { return IsIdle(rule); }, update.rule)) {
    if (occurrences) table.Count(keys, occurrences);
    return;
  }
  const int64_t width = table.options().type.width;
  const std::vector<SlotType> slots = std::visit(
      [&](const auto& rule) { return SlotsOf(rule, width, initial_slots); }, update.rule);

  const cpu::Buffer<int64_t> rows = table.BeginStep(keys, occurrences, slots, threads);
  // With the spare row.
  update.table = {table.rows().values().pages.As<T>(), table.rows().size() + 1, width};
  update.keys = table.rows().keys();
  for (size_t i = 0; i < slots.size(); ++i) {
    update.slots[i] = static_cast<Accumulator<T>*>(table.SlotData(slots[i]));
  }
  apply(update, {Ids(rows.data()), gradient}, threads);
  table.EndStep();
}

template <typename V>
void TrainFromOne(Table& table, const Update<V>& update, const double* initial_slots,
                  const Use<V>& use, bool counts, const cpu::Threads& threads) {
  const Keys all{static_cast<const int64_t*>(use.bags.ids.Address(0)), use.bags.splits.positions()};
  const UniqueKeys unique(all, KeyFilter(use.pooling), threads);
  const int64_t count = unique.CountIn(PartRange());
  const cpu::Buffer<int64_t> keys(count);
  const cpu::Buffer<int32_t> numbers(all.size);
  const cpu::Buffer<int64_t> occurrences(count);
  unique.Write(keys.data(), occurrences.data(), numbers.data(), threads);

  // The dense gradient of a lookup in the distinct rows, which it does not read.
  const int64_t width = use.upstream.width;
  const cpu::Buffer<V> sums(count * width);
  const Lookup<V> lookup{{nullptr, count, width},
                         {use.bags.splits, Ids(numbers.data()), use.bags.weights},
                         {use.pooling.combiner, /*padded=*/true, /*padding_index=*/-1}};
  const Gradients<V> gradients{
      /*dense=*/true, [&](int64_t rows) { return TableGradient<V>{{sums.data(), rows, width}}; }};
  std::ignore = cpu::Backward<V>::Run(lookup, {use.upstream, {}}, gradients, threads);

  // The keys that are not admitted share the spare row.
  const auto apply = table.options().admit_after > 1 ? cpu::SparseUpdate<V>::Run
                                                     : cpu::SparseUpdate<V>::RunDistinct;
  RunStep(table, update, initial_slots, {keys.data(), count}, counts ? occurrences.data() : nullptr,
          {sums.data(), count, width}, apply, threads);
}

}  // namespace

template <typename T>
void Training<T>::Step(Table& table, Update<T> update, const double* initial_slots, Keys keys,
                       Matrix<const Accumulator<T>> gradient, const cpu::Threads& threads) {
  RunStep(table, update, initial_slots, keys, nullptr, gradient, cpu::SparseUpdate<T>::Run,
          threads);
}

template <typename V>
void TrainFromBags(Table& table, const Update<V>& update, const double* initial_slots,
                   const std::vector<Use<V>>& uses, bool counts, const cpu::Threads& threads) {
  if (uses.size() == 1) return TrainFromOne(table, update, initial_slots, uses[0], counts, threads);
  const cpu::JoinedBags<V> joined(uses, [](const Pooling& own) { return KeyFilter(own); }, threads);
  TrainFromOne(table, update, initial_slots, joined.use(), counts, threads);
}

void ReadState(const Table& table, const State<char>& state, const cpu::Threads& threads) {
  const Keys keys = state.keys;
  const RowType type = table.options().type;
  const RowType slot_type = type.Slot(type.width);
  const cpu::Buffer<int64_t> rows = table.rows().FindAll(keys.data, keys.size, threads);
  threads.RunRanges(keys.size, kKeysPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      char* to = state.values + i * type.Bytes();
      if (rows[i] == kAbsent) {
        table.options().first_values.Write(keys.data[i], type, to);
      } else {
        std::memcpy(to, table.rows().values().At(rows[i]), type.Bytes());
      }
    }
    for (size_t s = 0; s < state.types.size(); ++s) {
      const Rows::Slot* slot = table.rows().FindSlot(state.types[s]);
      for (int64_t i = begin; i < end; ++i) {
        char* to = state.slots + (s * keys.size + i) * slot_type.Bytes();
        if (slot == nullptr || rows[i] == kAbsent) {
          slot_type.Fill(state.types[s].initial, 1, to);
        } else {
          std::memcpy(to, slot->At(rows[i]), slot_type.Bytes());
        }
      }
    }
  });
}

void WriteState(Table& table, const State<const char>& state, const cpu::Threads& threads) {
  const cpu::Buffer<int64_t> rows = table.BeginStep(state.keys, nullptr, state.types, threads);
  // A column for each task, so that equal keys do not race.
  threads.Run(1 + state.types.size(), [&](int64_t task) {
    const Rows::Column& column =
        task == 0 ? table.rows().values() : *table.rows().FindSlot(state.types[task - 1]);
    const int64_t bytes = column.type.Bytes();
    const char* from =
        task == 0 ? state.values : state.slots + (task - 1) * state.keys.size * bytes;
    for (int64_t i = 0; i < state.keys.size; ++i) {
      std::memcpy(column.At(rows[i]), from + i * bytes, bytes);
    }
  });
  table.EndStep();
}

template void TrainFromBags(Table&, const Update<float>&, const double*,
                            const std::vector<Use<float>>&, bool, const cpu::Threads&);
template void TrainFromBags(Table&, const Update<double>&, const double*,
                            const std::vector<Use<double>>&, bool, const cpu::Threads&);

using cpu::BFloat16;
using cpu::Float16;
EB_INSTANTIATE_FOR_ELEMENT_TYPES(Training);

}  // namespace tf_embeddingbag::dynamic
