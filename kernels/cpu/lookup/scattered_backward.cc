#include "kernels/cpu/lookup/scattered_backward.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"

namespace tf_embeddingbag::cpu {
namespace {

// Beyond this, the SIMD loops repay the sort.
constexpr int kMaxWidth = 4;
// The sums must stay in cache, and their number must follow the batch rather than the table.
constexpr int64_t kMaxSums = 1 << 19;
constexpr int64_t kMaxRowsPerId = 2;
// One thread does all of the adding, so a larger batch is better sorted by many.
constexpr int64_t kMaxIds = 1 << 22;
constexpr int64_t kDotsPerTask = 16384;

template <typename T, int kWidth>
class ScatterPass {
 public:
  ScatterPass(Matrix<const T> table, const EntrySource<T>& entries, Matrix<const T> upstream)
      : table_(table), entries_(entries), upstream_(upstream) {}

  bool Run(const Gradients<T>& gradients, const Threads& threads) {
    const int64_t dot_tasks = gradients.weights ? CeilDiv(entries_.size(), kDotsPerTask) : 0;
    bool valid = false;
    // The adding gets one thread, and the dot products share the others.
    threads.Run(1 + dot_tasks, [&](int64_t task) {
      if (task == 0) {
        valid = entries_.IsValid(Add(gradients.dense));
      } else {
        Dot((task - 1) * kDotsPerTask, std::min(entries_.size(), task * kDotsPerTask),
            gradients.weights);
      }
    });
    if (valid) Write(gradients);
    return valid;
  }

 private:
  // Returns the number of entries added.
  int64_t Add(bool dense) {
    sums_.resize(table_.rows * kWidth);
    is_used_.resize(dense ? 0 : table_.rows);
    int64_t added = 0;
    entries_.ForEach(0, entries_.size(),
                     [&added, dense, sums = sums_.data(), is_used = is_used_.data(),
                      upstream = upstream_.data](int64_t id, const Entry<T>& entry) {
                       const T* row = upstream + int64_t{entry.bag} * kWidth;
                       for (int c = 0; c < kWidth; ++c)
                         sums[id * kWidth + c] += entry.weight * row[c];
                       if (!dense) is_used[id] = 1;
                       ++added;
                     });
    return added;
  }

  void Dot(int64_t begin, int64_t end, T* dots) const {
    std::fill(dots + begin, dots + end, 0);
    entries_.ForEach(
        begin, end,
        [dots, table = table_.data, upstream = upstream_.data](int64_t id, const Entry<T>& entry) {
          const T* row = upstream + int64_t{entry.bag} * kWidth;
          T dot = 0;
          for (int c = 0; c < kWidth; ++c) dot += table[id * kWidth + c] * row[c];
          dots[entry.position] = dot;
        });
  }

  void Write(const Gradients<T>& gradients) const {
    if (gradients.dense) {
      std::copy(sums_.begin(), sums_.end(), gradients.allocate_table(table_.rows).values.data);
      return;
    }
    const int64_t used = std::count(is_used_.begin(), is_used_.end(), 1);
    const auto [values, ids] = gradients.allocate_table(used);
    // Always write, and advance only past a used row: that spares an unpredictable branch.
    for (int64_t id = 0, row = 0; row < used; row += is_used_[id++]) {
      ids[row] = id;
      std::copy_n(&sums_[id * kWidth], kWidth, values.Row(row));
    }
  }

  Matrix<const T> table_;
  const EntrySource<T>& entries_;
  Matrix<const T> upstream_;
  std::vector<double> sums_;  // Double, because even a hot row is one running sum.
  std::vector<uint8_t> is_used_;
};

// Makes the width a constant, so that the loops over a row unroll.
template <typename T, int kWidth = kMaxWidth>
bool RunAtWidth(Matrix<const T> table, const EntrySource<T>& entries, Matrix<const T> upstream,
                const Gradients<T>& gradients, const Threads& threads) {
  if constexpr (kWidth > 1) {
    if (table.width < kWidth)
      return RunAtWidth<T, kWidth - 1>(table, entries, upstream, gradients, threads);
  }
  return ScatterPass<T, kWidth>(table, entries, upstream).Run(gradients, threads);
}

// Converting 16-bit values one at a time would cost more than the sort.
template <typename T>
constexpr bool kIsSupported = std::is_same_v<T, Accumulator<T>>;

}  // namespace

template <typename T>
bool ScatteredBackward<T>::Pays(const Lookup<T>& lookup) {
  const int64_t rows = lookup.table.rows;
  const int64_t width = lookup.table.width;
  const int64_t ids = lookup.bags.splits.positions();
  return kIsSupported<T> && lookup.pooling.combiner != Combiner::kMax && !lookup.pooling.Clips() &&
         width >= 1 && width <= kMaxWidth && rows * width <= kMaxSums &&
         rows <= kMaxRowsPerId * ids && ids <= kMaxIds;
}

template <typename T>
bool ScatteredBackward<T>::Run(const Lookup<T>& lookup, const EntrySource<Accumulator<T>>& entries,
                               const Upstream<T>& upstream, const Gradients<T>& gradients,
                               const Threads& threads) {
  if constexpr (kIsSupported<T>) {
    return RunAtWidth<T>(lookup.table, entries, upstream.gradient, gradients, threads);
  }
  return false;
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(ScatteredBackward);

}  // namespace tf_embeddingbag::cpu
