#include "kernels/table/reading.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/bag_order.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/table/key_index.h"
#include "kernels/table/rows.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {
namespace {

template <typename T>
class KeyedRows final : public cpu::RowSource<T> {
 public:
  KeyedRows(const Table& table, const Bags<Accumulator<T>>& bags, const Pooling& pooling)
      : table_(table), bags_(bags), combiner_(pooling.combiner), filter_(pooling) {}

  Matrix<const T> table() const override {
    const Rows& rows = table_.rows();
    return {rows.values().pages.As<T>(), rows.size(), rows.values().type.width};
  }

  Accumulator<T> DivisorOf(int64_t bag) const override {
    return Divisor(combiner_, bags_, bag, filter_);
  }

  bool List(const cpu::Task& task, cpu::Worklist<T>& list, cpu::Buffer<T>& scratch) const override {
    ListEntries(task, list);
    const auto key_at = [&, ids = bags_.ids](int64_t entry) { return ids[list.positions[entry]]; };
    int unseen[cpu::kMaxTaskSize];
    int unseen_count = 0;
    table_.rows().index().FindEach(list.size(), key_at,
                                   [&, rows = table()](int entry, int64_t row) {
                                     if (row == kAbsent) {
                                       unseen[unseen_count++] = entry;
                                     } else {
                                       list.rows[entry] = rows.Row(row);
                                     }
                                   });

    if (unseen_count > 0) all_unseen_ += unseen_count;
    scratch = cpu::Buffer<T>(unseen_count * list.width);
    for (int i = 0; i < unseen_count; ++i) {
      table_.WriteUnseen(key_at(unseen[i]), &scratch[i * list.width]);
      list.rows[unseen[i]] = &scratch[i * list.width];
    }
    return true;
  }

  int64_t all_unseen() const { return all_unseen_; }

 private:
  // Fills in all of the list but its rows.
  void ListEntries(const cpu::Task task, cpu::Worklist<T>& list) const {
    const Bags<Accumulator<T>> bags = bags_;
    const KeyFilter filter = filter_;
    int32_t kept_before[cpu::kMaxTaskSize + 1];
    int kept = 0;
    for (int64_t position = task.begin; position < task.end; ++position) {
      kept_before[position - task.begin] = kept;
      list.weights[kept] = bags.WeightAt(position);
      list.positions[kept] = static_cast<int32_t>(position);
      kept += filter.Keeps(bags.ids[position]);
    }
    kept_before[task.end - task.begin] = kept;
    list.SetGroups(task, bags.splits);
    for (int i = 0; i <= list.groups; ++i) list.splits[i] = kept_before[list.splits[i]];
  }

  const Table& table_;
  Bags<Accumulator<T>> bags_;
  Combiner combiner_;
  KeyFilter filter_;
  mutable std::atomic<int64_t> all_unseen_ = 0;
};

}  // namespace

void Gather(const Table& table, Keys keys, char* values, bool* exists,
            const cpu::Threads& threads) {
  constexpr int64_t kRowsAhead = 16;
  constexpr int64_t kMaxPrefetchBytes = 512;
  const Rows::Column& column = table.rows().values();
  const int64_t bytes = column.type.Bytes();
  const cpu::Buffer<int64_t> rows = table.rows().FindAll(keys.data, keys.size, threads);
  threads.RunRanges(keys.size, kKeysPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kRowsAhead < end && rows[i + kRowsAhead] != kAbsent) {
        for (int64_t at = 0; at < std::min(bytes, kMaxPrefetchBytes); at += cpu::kCacheLineBytes) {
          cpu::PrefetchLine(column.At(rows[i + kRowsAhead]) + at);
        }
      }
      exists[i] = rows[i] != kAbsent;
      if (exists[i]) {
        std::memcpy(values + i * bytes, column.At(rows[i]), bytes);
      } else {
        table.WriteUnseen(keys.data[i], values + i * bytes);
      }
    }
  });
}

template <typename T>
int64_t Pool<T>::Run(const Table& table, const Bags<Accumulator<T>>& bags, const Pooling& pooling,
                     Matrix<T> output, Matrix<int32_t> argmax, const cpu::Threads& threads) {
  const KeyedRows<T> rows(table, bags, pooling);
  cpu::BagOrderPass<T>(rows, bags.splits, pooling, output, argmax).Run(threads);
  return rows.all_unseen();
}

using cpu::BFloat16;
using cpu::Float16;
EB_INSTANTIATE_FOR_ELEMENT_TYPES(Pool);

}  // namespace tf_embeddingbag::dynamic
