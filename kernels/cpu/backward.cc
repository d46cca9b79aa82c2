#include "kernels/cpu/backward.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/entries.h"
#include "kernels/cpu/group.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/pieces.h"
#include "kernels/cpu/schedule.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/types.h"

namespace tf_embeddingbag::cpu {
namespace {

// Walks the batch in the order of the table's rows. It sums each row's gradient, and while the
// upstream rows are in cache takes their dot products with the table's row, for the weights.
template <typename T>
class RowOrderPass {
 public:
  using Sum = Accumulator<T>;

  RowOrderPass(const Lookup<T>& lookup, const Groups<Entry<Sum>>& by_id,
               const Upstream<T>& upstream, const Gradients<T>& gradients)
      : table_(lookup.table),
        pooling_(lookup.pooling),
        by_id_(by_id),
        upstream_(upstream),
        gradients_(gradients),
        schedule_(by_id.splits(), table_.RowBytes()),
        pieces_(schedule_.pieces, table_.width, /*with_argmax=*/false) {}

  void Run(const Threads& threads) const {
    threads.Run(schedule_.tasks.size(), [&](int64_t task) { RunTask(schedule_.tasks[task]); });
    if (!gradients_.table.data) return;
    threads.Run(schedule_.long_groups.size(), [&](int64_t i) {
      const LongGroup& hot_row = schedule_.long_groups[i];
      FinishRow(hot_row.group, pieces_.JoinSums(hot_row));
    });
  }

 private:
  void RunTask(const Task& task) const {
    const Entry<Sum>* entries = by_id_.items.data() + task.begin;
    const auto size = static_cast<int>(task.end - task.begin);
    Worklist<T> list(upstream_.gradient);
    list.groups = task.groups;
    list.splits[0] = 0;
    for (int i = 1; i < task.groups; ++i) {
      list.splits[i] = static_cast<int32_t>(by_id_.offsets[task.first_group + i] - task.begin);
    }
    list.splits[task.groups] = size;
    const Matrix<const T> gradient = upstream_.gradient;
    for (int i = 0; i < size; ++i) {
      list.rows[i] = gradient.Row(entries[i].bag);
      list.weights[i] = entries[i].weight;
      list.positions[i] = entries[i].position;
    }

    const int32_t* argmax_rows[kMaxTaskSize];
    Winners winners = nullptr;
    if (pooling_.combiner == Combiner::kMax) {
      for (int i = 0; i < size; ++i) argmax_rows[i] = upstream_.argmax.Row(entries[i].bag);
      winners = argmax_rows;
    }

    if (gradients_.table.data) SumRows(task, list, winners);
    if (gradients_.weights) DotRows(task, list, winners);
  }

  void SumRows(const Task& task, const Worklist<T>& list, Winners winners) const {
    Destination<T> destination;
    Buffer<Sum> unclipped;
    if (task.IsPiece()) {
      destination.unfinished = pieces_.values(task.piece);
    } else if (pooling_.Clips()) {
      unclipped = Buffer<Sum>(task.groups * table_.width);
      destination.unfinished = unclipped.data();
    } else if (gradients_.dense) {
      destination = {gradients_.table.data, &by_id_.keys[task.first_group]};
    } else {
      destination = {gradients_.table.Row(task.first_group)};
    }
    Reduce<T>::Sum(list, winners, destination);
    if (!unclipped.data()) return;
    for (int i = 0; i < task.groups; ++i) {
      FinishRow(task.first_group + i, &unclipped[i * table_.width]);
    }
  }

  // Writes a group's gradient, after taking it back through max_norm.
  void FinishRow(int64_t group, Sum* sums) const {
    const int64_t id = by_id_.keys[group];
    if (pooling_.Clips()) {
      const T* row = table_.Row(id);
      const double squared_norm = SquaredNorm(row);
      const double factor = pooling_.ClipFactor(squared_norm);
      // A clipped row's length is fixed, so its gradient loses the part along the row.
      if (factor != 1) Rows<T>::Reject(row, squared_norm, factor, table_.width, sums);
    }
    Rows<T>::Finish(sums, 1, table_.width, gradients_.table.Row(gradients_.dense ? id : group));
  }

  // Leaves (clipped row) · (upstream row) at each entry's position in the weights' gradient.
  void DotRows(const Task& task, const Worklist<T>& list, Winners winners) const {
    const T* table_rows[kMaxTaskSize];
    for (int i = 0, group = 0; i < list.size(); ++i) {
      group += i == list.splits[group + 1];
      table_rows[i] = table_.Row(by_id_.keys[task.first_group + group]);
    }
    Sum dots[kMaxTaskSize];
    Rows<T>::Dot(list.size(), table_rows, list.rows, table_.width, dots, winners, list.positions);
    for (int group = 0; pooling_.Clips() && group < list.groups; ++group) {
      const Sum factor = pooling_.ClipFactor(SquaredNorm(table_rows[list.splits[group]]));
      for (int i = list.splits[group]; i < list.splits[group + 1]; ++i) dots[i] *= factor;
    }
    for (int i = 0; i < list.size(); ++i) gradients_.weights[list.positions[i]] = dots[i];
  }

  Sum SquaredNorm(const T* row) const {
    Sum squared_norm;
    Rows<T>::Dot(1, &row, &row, table_.width, &squared_norm);
    return squared_norm;
  }

  Matrix<const T> table_;
  Pooling pooling_;
  const Groups<Entry<Sum>>& by_id_;
  Upstream<T> upstream_;
  Gradients<T> gradients_;
  Schedule schedule_;
  Pieces<Sum> pieces_;
};

// Zeroes the rows of a dense gradient that are not among `ids`, so that each is written once.
template <typename T>
void ZeroOtherRows(Matrix<T> gradient, const int64_t* ids, int64_t count, const Threads& threads) {
  if (count == gradient.rows) return;
  constexpr int64_t kTaskBytes = 1 << 20;
  const int64_t grain = CeilDiv(kTaskBytes, gradient.RowBytes());
  threads.RunRanges(gradient.rows, grain, [&](int64_t row, int64_t end) {
    for (const int64_t* next = std::lower_bound(ids, ids + count, row); row < end; ++next) {
      const int64_t gap_end = next < ids + count ? std::min(*next, end) : end;
      if (gap_end > row) {
        std::memset(static_cast<void*>(gradient.Row(row)), 0, (gap_end - row) * gradient.RowBytes());
      }
      row = gap_end + 1;
    }
  });
}

// Turns a bag's dot products into its weights' gradients under `mean` or `sqrtn`, in place.
template <typename T>
void DivideDots(const Lookup<T>& lookup, int64_t bag, double divisor, Accumulator<T>* dots) {
  if (divisor == 0) return;
  const auto& bags = lookup.bags;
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
std::optional<Transpose<Accumulator<T>>> Backward<T>::GroupById(const Lookup<T>& lookup,
                                                                const Threads& threads) {
  using Weight = Accumulator<T>;
  Buffer<Weight> divisors = Divisors(lookup.bags, lookup.pooling, lookup.filter(), threads);
  const EntrySource<Weight> source{lookup.bags, lookup.filter(), divisors.data()};
  auto by_id = Group<Entry<Weight>>(source, lookup.table.rows, threads);
  if (!source.IsValid(by_id.splits().positions())) return std::nullopt;
  return Transpose<Weight>{std::move(by_id), std::move(divisors)};
}

template <typename T>
void Backward<T>::Run(const Lookup<T>& lookup, const Transpose<Accumulator<T>>& transpose,
                      const Upstream<T>& upstream, const Gradients<T>& gradients,
                      const Threads& threads) {
  const Splits splits = lookup.bags.splits;
  const auto& by_id = transpose.by_id;
  if (gradients.weights && by_id.splits().positions() < splits.positions()) {
    std::fill_n(gradients.weights, splits.positions(), 0);  // For the entries that were left out.
  }

  RowOrderPass<T>(lookup, by_id, upstream, gradients).Run(threads);

  if (gradients.table.data && gradients.dense) {
    ZeroOtherRows(gradients.table, by_id.keys.data(), by_id.count, threads);
  }
  if (gradients.weights && lookup.pooling.Divides()) {
    threads.RunRanges(splits.groups(), BagsPerTask(splits), [&](int64_t begin, int64_t end) {
      for (int64_t bag = begin; bag < end; ++bag) {
        DivideDots(lookup, bag, transpose.divisors[bag], gradients.weights);
      }
    });
  }
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Backward);

}  // namespace tf_embeddingbag::cpu
