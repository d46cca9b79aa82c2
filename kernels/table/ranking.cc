#include "kernels/table/ranking.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>

#include "kernels/table/key_index.h"
#include "kernels/table/rows.h"

namespace tf_embeddingbag::dynamic {

void Ranking::Add(const Rows& rows, int64_t row) {
  const Rank rank = RankOf(rows, row);
  if (heap_.empty() || rank > limit_) return;
  if (heap_.size() == heap_.capacity()) return Forget();
  heap_.push_back(rank);
  std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
}

int64_t Ranking::Lowest(const Rows& rows) {
  while (true) {
    if (heap_.empty()) Scan(rows);
    const int64_t row = rows.index().Find(heap_.front().second);
    if (row != kAbsent && RankOf(rows, row) == heap_.front()) return row;
    std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
    heap_.pop_back();
    if (row != kAbsent) Add(rows, row);
  }
}

Ranking::Rank Ranking::RankOf(const Rows& rows, int64_t row) const {
  return {ScoreOf(rows.counters(row), score_), rows.keys()[row]};
}

void Ranking::Scan(const Rows& rows) {
  const auto candidates = static_cast<size_t>(16 + rows.size() / 32);
  heap_.reserve(2 * candidates);
  limit_ = {std::numeric_limits<uint32_t>::max(), std::numeric_limits<int64_t>::max()};
  const auto keep_the_lowest = [&] {
    std::nth_element(heap_.begin(), heap_.begin() + candidates - 1, heap_.end());
    heap_.resize(candidates);
    limit_ = heap_.back();
  };
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (const Rank rank = RankOf(rows, row); rank <= limit_) heap_.push_back(rank);
    if (heap_.size() == 2 * candidates) keep_the_lowest();
  }
  if (heap_.size() > candidates) keep_the_lowest();
  std::make_heap(heap_.begin(), heap_.end(), std::greater<>());
}

}  // namespace tf_embeddingbag::dynamic
