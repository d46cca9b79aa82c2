#include "kernels/cpu/lookup/backward.h"

#include <algorithm>
#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/lookup/grouped_backward.h"
#include "kernels/cpu/lookup/resolve.h"
#include "kernels/cpu/lookup/scattered_backward.h"
#include "kernels/cpu/lookup/tiled_forward.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {
namespace {

// Writes the dot product of each entry's (clipped) row and its bag's upstream row, or zero for an
// entry that is left out. Returns false if an id is an error.
template <typename T>
bool DotInBagOrder(const Lookup<T>& lookup, const Upstream<T>& upstream, const Task& task,
                   Accumulator<T>* dots) {
  Worklist<T> list(lookup.table);
  if (!Resolve(lookup, task, list)) return false;

  const bool is_max = lookup.pooling.combiner == Combiner::kMax;
  const T* upstream_rows[kMaxTaskSize];
  const int32_t* argmax_rows[kMaxTaskSize];
  for (int group = 0; group < list.groups; ++group) {
    const int64_t bag = task.first_group + group;
    const int begin = list.splits[group];
    const int end = list.splits[group + 1];
    std::fill(upstream_rows + begin, upstream_rows + end, upstream.gradient.Row(bag));
    if (is_max) std::fill(argmax_rows + begin, argmax_rows + end, upstream.argmax.Row(bag));
  }

  Accumulator<T> kept[kMaxTaskSize];
  Rows<T>::Dot(list.size(), list.rows, upstream_rows, list.width, kept,
               is_max ? argmax_rows : nullptr, list.positions);
  if (lookup.pooling.Clips()) ApplyClipFactors(lookup.pooling, list, kept);
  std::fill(dots + task.begin, dots + task.end, 0);
  for (int i = 0; i < list.size(); ++i) dots[list.positions[i]] = kept[i];
  return true;
}

// Writes the table's gradient, and leaves dot products in place of the weights'.
template <typename T>
bool SumAndDot(const Lookup<T>& lookup, const EntrySource<Accumulator<T>>& entries,
               const Upstream<T>& upstream, Gradients<T> gradients, const Threads& threads) {
  if (gradients.allocate_table && ScatteredBackward<T>::Pays(lookup)) {
    return ScatteredBackward<T>::Run(lookup, entries, upstream, gradients, threads);
  }
  // In row order the dot products read each row once, but are written all over the batch. That
  // pays only for the reuse that also pays for tiling.
  if (gradients.weights && !(gradients.allocate_table && TiledForward<T>::Pays(lookup))) {
    const Schedule schedule(lookup.bags.splits, lookup.table.RowBytes());
    const bool valid = threads.RunAll(schedule.tasks.size(), [&](int64_t task) {
      return DotInBagOrder(lookup, upstream, schedule.tasks[task], gradients.weights);
    });
    if (!valid) return false;
    gradients.weights = nullptr;
  }
  return !gradients.allocate_table ||
         GroupedBackward<T>::Run(lookup, entries, upstream, gradients, threads);
}

// Turns a bag's dot products into its weights' gradients under `mean` or `sqrtn`, in place.
template <typename T>
void DivideDots(const Lookup<T>& lookup, int64_t bag, double divisor, Accumulator<T>* dots) {
  const auto& bags = lookup.bags;
  if (divisor == 0) return std::fill(dots + bags.splits[bag], dots + bags.splits[bag + 1], 0);
  const IdFilter filter = lookup.filter();
  double weighted_dots = 0;
  for (int64_t i = bags.splits[bag]; i < bags.splits[bag + 1]; ++i) {
    if (filter.Keeps(bags.ids[i])) weighted_dots += double{bags.WeightAt(i)} * dots[i];
  }
  for (int64_t i = bags.splits[bag]; i < bags.splits[bag + 1]; ++i) {
    if (!filter.Keeps(bags.ids[i])) continue;
    dots[i] = DividedWeightGradient(lookup.pooling.combiner, bags.WeightAt(i), dots[i],
                                    weighted_dots, divisor);
  }
}

}  // namespace

template <typename T>
bool Backward<T>::Run(const Lookup<T>& lookup, const Upstream<T>& upstream,
                      const Gradients<T>& gradients, const Threads& threads) {
  if (!gradients.allocate_table && !gradients.weights) return true;
  const auto divisors = Divisors(lookup.bags, lookup.pooling, lookup.filter(), threads);
  const EntrySource<Accumulator<T>> entries{lookup.bags, lookup.filter(), divisors.data()};
  if (!SumAndDot(lookup, entries, upstream, gradients, threads)) return false;

  if (gradients.weights && lookup.pooling.Divides()) {
    const Splits splits = lookup.bags.splits;
    threads.RunRanges(splits.groups(), BagsPerTask(splits), [&](int64_t begin, int64_t end) {
      for (int64_t bag = begin; bag < end; ++bag) {
        DivideDots(lookup, bag, divisors[bag], gradients.weights);
      }
    });
  }
  return true;
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Backward);

}  // namespace tf_embeddingbag::cpu
