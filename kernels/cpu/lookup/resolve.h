// Builds the worklist for a task of a pass in bag order.

#ifndef KERNELS_CPU_LOOKUP_RESOLVE_H_
#define KERNELS_CPU_LOOKUP_RESOLVE_H_

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {
namespace resolve_internal {

// Turns a task's ids into addresses. Returns false, with the list unusable, unless every id names a
// row.
template <typename T>
bool ResolveAll(const Lookup<T> lookup, const Task task, Worklist<T>& list) {
  const IdFilter filter = lookup.filter();
  const auto size = static_cast<int>(task.end - task.begin);
  const int64_t next = std::min(task.end, lookup.bags.splits.positions() - size);
  for (int i = 0; i < size; ++i) {
    // The next task is usually this thread's too.
    if (i % 8 == 0) PrefetchLine(lookup.bags.ids.Address(next + i));
    const int64_t id = lookup.bags.ids[task.begin + i];
    if (!filter.Keeps(id)) return false;
    list.rows[i] = lookup.table.Row(id);
  }
  for (int i = 0; i < size; ++i) list.weights[i] = lookup.bags.WeightAt(task.begin + i);
  std::iota(list.positions, list.positions + size, static_cast<int32_t>(task.begin));
  list.SetGroups(task, lookup.bags.splits);
  return true;
}

// Likewise, leaving out padding. Returns false if an id is an error.
template <typename T>
bool ResolveSome(const Lookup<T> lookup, const Task task, Worklist<T>& list) {
  const IdFilter filter = lookup.filter();
  int32_t kept_before[kMaxTaskSize + 1];
  int kept = 0;
  int errors = 0;
  for (int64_t position = task.begin; position < task.end; ++position) {
    // Always write, and advance only past what is kept: padding costs no mispredicted branch.
    const int64_t id = lookup.bags.ids[position];
    const bool keep = filter.Keeps(id);
    kept_before[position - task.begin] = kept;
    list.rows[kept] = lookup.table.Row(id & -int64_t{keep});
    list.weights[kept] = lookup.bags.WeightAt(position);
    list.positions[kept] = static_cast<int32_t>(position);
    kept += keep;
    errors += filter.IsError(id);
  }
  kept_before[task.end - task.begin] = kept;

  list.SetGroups(task, lookup.bags.splits);
  for (int i = 0; i <= list.groups; ++i) list.splits[i] = kept_before[list.splits[i]];
  return errors == 0;
}

}  // namespace resolve_internal

// Lists the rows that a task's ids name, without padding. Returns false if an id is an error.
template <typename T>
bool Resolve(const Lookup<T>& lookup, const Task& task, Worklist<T>& list) {
  return resolve_internal::ResolveAll(lookup, task, list) ||
         resolve_internal::ResolveSome(lookup, task, list);
}

// Multiplies each entry's value by the factor that brings its row within max_norm.
template <typename T>
void ApplyClipFactors(const Pooling& pooling, const Worklist<T>& list, Accumulator<T>* values) {
  Accumulator<T> squared_norms[kMaxTaskSize];
  Rows<T>::Dot(list.size(), list.rows, list.rows, list.width, squared_norms);
  for (int entry = 0; entry < list.size(); ++entry) {
    values[entry] *= static_cast<Accumulator<T>>(pooling.ClipFactor(squared_norms[entry]));
  }
}

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_RESOLVE_H_
