#include "kernels/cpu/lookup/grouped_backward.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/pieces.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {
namespace {

// Walks the batch in the order of the table's rows. It sums each row's gradient, and while the
// upstream rows are in cache takes their dot products with the table's row, for the weights.
template <typename T>
class RowOrderPass {
 public:
  using Sum = Accumulator<T>;

  struct Outputs {
    Matrix<T> table;
    const Gradients<T>& wanted;
  };

  RowOrderPass(const Lookup<T>& lookup, const Groups<Entry<Sum>>& by_id,
               const Upstream<T>& upstream, const Outputs& outputs)
      : table_(lookup.table),
        pooling_(lookup.pooling),
        by_id_(by_id),
        upstream_(upstream),
        outputs_(outputs),
        schedule_(by_id.splits(), table_.RowBytes()),
        pieces_(schedule_.pieces, table_.width, /*with_argmax=*/false) {}

  void Run(const Threads& threads) const {
    threads.Run(schedule_.tasks.size(), [&](int64_t task) { RunTask(schedule_.tasks[task]); });
    threads.Run(schedule_.long_groups.size(), [&](int64_t i) {
      const LongGroup& hot_row = schedule_.long_groups[i];
      FinishRows(hot_row.group, {pieces_.JoinSums(hot_row), 1, table_.width});
    });
  }

 private:
  void RunTask(const Task& task) const {
    const Entry<Sum>* entries = by_id_.items.data() + task.begin;
    const auto size = static_cast<int>(task.end - task.begin);
    Worklist<T> list(upstream_.gradient);
    list.SetGroups(task, by_id_.splits());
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

    SumRows(task, list, winners);
    if (outputs_.wanted.weights) DotRows(task, list);
  }

  void SumRows(const Task& task, const Worklist<T>& list, Winners winners) const {
    Destination<T> destination;
    Buffer<Sum> unfinished;
    if (task.IsPiece()) {
      destination.unfinished = pieces_.values(task.piece);
    } else if (pooling_.Clips() || outputs_.wanted.consume) {
      unfinished = Buffer<Sum>(task.groups * table_.width);
      destination.unfinished = unfinished.data();
    } else if (outputs_.wanted.dense) {
      destination = {outputs_.table.data, &by_id_.keys[task.first_group]};
    } else {
      destination = {outputs_.table.Row(task.first_group)};
    }
    Reduce<T>::Sum(list, winners, destination);
    if (unfinished.data())
      FinishRows(task.first_group, {unfinished.data(), task.groups, table_.width});
  }

  void FinishRows(int64_t first_group, Matrix<Sum> sums) const {
    if (const auto& consume = outputs_.wanted.consume) {
      return consume(&by_id_.keys[first_group], sums);
    }
    for (int64_t i = 0; i < sums.rows; ++i) FinishRow(first_group + i, sums.Row(i));
  }

  // Writes a group's gradient, after taking it back through max_norm.
  void FinishRow(int64_t group, Sum* sums) const {
    const int64_t id = by_id_.keys[group];
    if (pooling_.Clips()) {
      const T* row = table_.Row(id);
      Sum squared_norm = 0;
      Rows<T>::Dot(1, &row, &row, table_.width, &squared_norm);
      const double factor = pooling_.ClipFactor(squared_norm);
      // A clipped row's length is fixed, so its gradient loses the part along the row.
      if (factor != 1) Rows<T>::Reject(row, squared_norm, factor, table_.width, sums);
    }
    Rows<T>::Finish(sums, 1, table_.width, outputs_.table.Row(outputs_.wanted.dense ? id : group));
  }

  void DotRows(const Task& task, const Worklist<T>& list) const {
    const T* table_rows[kMaxTaskSize];
    for (int i = 0, group = 0; i < list.size(); ++i) {
      group += i == list.splits[group + 1];
      table_rows[i] = table_.Row(by_id_.keys[task.first_group + group]);
      PrefetchForWriting(&outputs_.wanted.weights[list.positions[i]]);
    }
    Sum dots[kMaxTaskSize];
    Rows<T>::Dot(list.size(), table_rows, list.rows, table_.width, dots);
    for (int i = 0; i < list.size(); ++i) outputs_.wanted.weights[list.positions[i]] = dots[i];
  }

  Matrix<const T> table_;
  Pooling pooling_;
  const Groups<Entry<Sum>>& by_id_;
  Upstream<T> upstream_;
  Outputs outputs_;
  Schedule schedule_;
  Pieces<Sum> pieces_;
};

// Zeroes the rows of a dense gradient that are not among `ids`, so that each is written once.
template <typename T>
void ZeroOtherRows(Matrix<T> gradient, const int64_t* ids, int64_t count, const Threads& threads) {
  if (count >= gradient.rows || gradient.width == 0) return;
  constexpr int64_t kTaskBytes = 1 << 20;
  const int64_t grain = CeilDiv(kTaskBytes, gradient.RowBytes());
  threads.RunRanges(gradient.rows, grain, [&](int64_t row, int64_t end) {
    for (const int64_t* next = std::lower_bound(ids, ids + count, row); row < end; ++next) {
      const int64_t gap_end = next < ids + count ? std::min(*next, end) : end;
      if (gap_end > row) {
        std::memset(static_cast<void*>(gradient.Row(row)), 0,
                    (gap_end - row) * gradient.RowBytes());
      }
      row = gap_end + 1;
    }
  });
}

}  // namespace

template <typename T>
bool GroupedBackward<T>::Run(const Lookup<T>& lookup, const EntrySource<Accumulator<T>>& entries,
                             const Upstream<T>& upstream, const Gradients<T>& gradients,
                             const Threads& threads) {
  const auto by_id = Group<Entry<Accumulator<T>>>(entries, lookup.table.rows, threads);
  const int64_t kept = by_id.splits().positions();
  if (!entries.IsValid(kept)) return false;
  if (gradients.weights && kept < entries.size()) std::fill_n(gradients.weights, entries.size(), 0);

  const int64_t rows = gradients.dense ? lookup.table.rows : by_id.count;
  const auto table = gradients.consume ? TableGradient<T>() : gradients.allocate_table(rows);
  if (table.ids) std::copy_n(by_id.keys.data(), by_id.count, table.ids);
  RowOrderPass<T>(lookup, by_id, upstream, {table.values, gradients}).Run(threads);
  if (gradients.dense) {
    ZeroOtherRows(table.values, by_id.keys.data(), by_id.count, threads);
  }
  return true;
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(GroupedBackward);

}  // namespace tf_embeddingbag::cpu
