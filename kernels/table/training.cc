#include "kernels/table/training.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/update/sparse_update.h"
#include "kernels/table/rows.h"
#include "kernels/table/table.h"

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

}  // namespace

template <typename T>
void Training<T>::Step(Table& table, Update<T> update, const double* initial_slots, Keys keys,
                       Matrix<const Accumulator<T>> gradient, const cpu::Threads& threads) {
  if (std::visit([](const auto& rule) { return IsIdle(rule); }, update.rule)) return;
  const int64_t width = table.options().type.width;
  const std::vector<SlotType> slots = std::visit(
      [&](const auto& rule) { return SlotsOf(rule, width, initial_slots); }, update.rule);

  const cpu::Buffer<int64_t> rows = table.BeginStep(keys, slots, threads);
  // With the spare row.
  update.table = {table.rows().values().pages.As<T>(), table.rows().size() + 1, width};
  update.keys = table.rows().keys();
  for (size_t i = 0; i < slots.size(); ++i) {
    update.slots[i] = static_cast<Accumulator<T>*>(table.SlotData(slots[i]));
  }
  cpu::SparseUpdate<T>::Run(update, {Ids(rows.data()), gradient}, threads);
  table.EndStep();
}

using cpu::BFloat16;
using cpu::Float16;
EB_INSTANTIATE_FOR_ELEMENT_TYPES(Training);

}  // namespace tf_embeddingbag::dynamic
