#include "kernels/cpu/retrieval/top_rows.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/core/retrieval.h"
#include "kernels/cpu/group/best.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/scan.h"

namespace tf_embeddingbag::cpu {
namespace {

// Each range of rows finds a best k of its own, so it must be long enough to be worth that.
constexpr int64_t kMinRangeRows = 2048;
constexpr int64_t kMinRowsForEachHit = 16;

// Some queries, and what they have found in each range of rows.
template <typename T>
class Block {
  using V = Accumulator<T>;

 public:
  Block(const Search<T>& search, int64_t first, int64_t ranges)
      : search_(search), first_(first), found_(ranges) {
    for (int64_t i = first; i < std::min(first + kMaxHeld, search.queries.rows); ++i) {
      auto& own = excluded_.emplace_back(search.excluded + search.exclusions[i],
                                         search.excluded + search.exclusions[i + 1]);
      own.insert(own.end(), search.hidden.Row(0), search.hidden.Row(1));
      std::sort(own.begin(), own.end());
    }
  }

  void Scan(int64_t range) {
    for (const auto& own : excluded_) found_[range].emplace_back(search_.k, own);
    const int64_t step = CeilDiv(search_.rows.rows, found_.size());
    const int64_t end = std::min((range + 1) * step, search_.rows.rows);
    Scores<T>::Offer(search_, first_, size(), range * step, end, found_[range].data());
  }

  void Finish(V* scores, int64_t* ids) {
    for (int64_t i = 0; i < size(); ++i) {
      for (size_t range = 1; range < found_.size(); ++range) found_[0][i].Join(found_[range][i]);
      const int64_t place = (first_ + i) * search_.k;
      found_[0][i].Finish(scores + place, ids + place);
    }
  }

 private:
  int64_t size() const { return static_cast<int64_t>(excluded_.size()); }

  const Search<T>& search_;
  int64_t first_;
  std::vector<std::vector<int64_t>> excluded_;
  std::vector<std::vector<Best<V>>> found_;
};

}  // namespace

template <typename T>
void TopRows<T>::Find(const Search<T>& search, Accumulator<T>* scores, int64_t* ids,
                      const Threads& threads) {
  const int64_t blocks = CeilDiv(search.queries.rows, kMaxHeld);
  if (blocks == 0) return;
  // The result is exact, so the ranges may follow the thread count.
  const int64_t most = search.rows.rows / std::max(kMinRangeRows, kMinRowsForEachHit * search.k);
  const int64_t ranges = std::min(CeilDiv(int64_t{4} * threads.count(), blocks), most);
  if (ranges <= 1) {
    return threads.Run(blocks, [&](int64_t index) {
      Block<T> block(search, index * kMaxHeld, 1);
      block.Scan(0);
      block.Finish(scores, ids);
    });
  }
  std::vector<Block<T>> all;
  all.reserve(blocks);
  for (int64_t index = 0; index < blocks; ++index)
    all.emplace_back(search, index * kMaxHeld, ranges);
  threads.Run(blocks * ranges, [&](int64_t task) { all[task % blocks].Scan(task / blocks); });
  threads.Run(blocks, [&](int64_t index) { all[index].Finish(scores, ids); });
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(TopRows);
template struct TopRows<int8_t>;

}  // namespace tf_embeddingbag::cpu
