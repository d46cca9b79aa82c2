// Compares scores with each query's threshold. After the first rows, few pass.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/best.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/scores.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"
#include "kernels/cpu/simd/scan-inl.h"
#include "kernels/cpu/simd/stored_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// So few queries would leave most lanes of a scan empty. For them, each row gets a lane.
constexpr int64_t kFewQueries = 8;

// Returns the query's new threshold.
template <typename T, typename V>
HWY_NOINLINE V Offer(const Search<T>& search, V score, int64_t row, Best<V>& best) {
  best.Offer({score, search.IdOf(row)});
  return best.threshold();
}

template <class D, class Visit>
HWY_INLINE void ForEachLane(D d, hn::Mask<D> mask, const Visit& visit) {
  for (uint64_t bits = hn::BitsFromMask(d, mask); bits != 0; bits &= bits - 1) {
    visit(static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits)));
  }
}

// Without keys, a later row loses a tie. For a query of zeros, every row is one.
template <typename T, class Vector>
HWY_INLINE auto Passes(const Search<T>& search, Vector scores, Vector thresholds) {
  return search.keys ? hn::Ge(scores, thresholds) : hn::Gt(scores, thresholds);
}

template <typename T, typename V>
void ScoreByRows(const Search<T>& search, const Matrix<const V> queries, int64_t begin, int64_t end,
                 Best<V>* best) {
  using D = hn::ScalableTag<V>;
  constexpr int64_t kBytesAhead = 4096;
  const D d;
  const StoredRows<T> stored(search);
  const Matrix<const T> rows = search.rows;
  const int64_t ahead = CeilDiv(kBytesAhead, rows.RowBytes());
  std::vector<T> last_rows;

  for (int64_t first = begin; first < end; first += kLanes<D>) {
    const T* own = rows.Row(first);
    if (first + ahead + kLanes<D> <= end) {
      Prefetch(rows.Row(first + ahead), kLanes<D> * rows.RowBytes());
    } else if (first + kLanes<D> > end) {
      last_rows.assign(own, rows.Row(end));
      last_rows.resize(kLanes<D> * rows.width);
      own = last_rows.data();
    }
    const auto factors = stored.Factors(own);
    for (int64_t i = 0; i < queries.rows; ++i) {
      const auto scores = hn::Mul(stored.Dots(own, queries.Row(i)), factors);
      const auto passes = Passes(search, scores, hn::Set(d, best[i].threshold()));
      if (HWY_LIKELY(hn::AllFalse(d, passes))) continue;
      V each[kLanes<D>];
      hn::StoreU(scores, d, each);
      ForEachLane(d, passes, [&](int64_t lane) {
        if (first + lane < end) Offer(search, each[lane], first + lane, best[i]);
      });
    }
  }
}

template <typename T, typename V>
void ScoreInTiles(const Search<T>& search, const Matrix<const V> queries, int64_t begin,
                  int64_t end, Best<V>* best) {
  using D = hn::ScalableTag<V>;
  const D d;
  const StoredRows<T> stored(search);
  const Buffer<V> scratch(queries.width + kLanes<D>);
  Scan<V> scan(queries);
  V thresholds[kMaxHeld];
  std::fill_n(thresholds, kMaxHeld, std::numeric_limits<V>::quiet_NaN());  // Nothing passes it.
  for (int64_t i = 0; i < queries.rows; ++i) thresholds[i] = best[i].threshold();

  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    for (int64_t i = 0; i < rows; ++i) {
      scan.SetRow(i, stored.Values(search.rows.Row(first + i), scratch.data()));
    }
    scan.Expect(search.rows, first + rows);
    const Matrix<V> scores = scan.Score(rows);
    for (int64_t lane = 0; lane < queries.rows; lane += kLanes<D>) {
      auto bar = hn::LoadU(d, thresholds + lane);
      for (int64_t i = 0; i < rows; ++i) {
        const auto passes = Passes(search, hn::Load(d, scores.Row(i) + lane), bar);
        if (HWY_LIKELY(hn::AllFalse(d, passes))) continue;
        ForEachLane(d, passes, [&](int64_t own) {
          const int64_t query = lane + own;
          thresholds[query] = Offer(search, scores.Row(i)[query], first + i, best[query]);
        });
        bar = hn::LoadU(d, thresholds + lane);
      }
    }
  }
}

template <typename T>
void OfferRows(const Search<T>& search, int64_t first, int64_t count, int64_t begin, int64_t end,
               Best<Accumulator<T>>* best) {
  const Matrix<const Accumulator<T>> own{search.queries.Row(first), count, search.queries.width};
  if (search.queries.rows <= kFewQueries) return ScoreByRows(search, own, begin, end, best);
  ScoreInTiles(search, own, begin, end, best);
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename T>
void Scores<T>::Offer(const Search<T>& search, int64_t first, int64_t count, int64_t begin,
                      int64_t end, Best<Accumulator<T>>* best) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(OfferRows<T>)(search, first, count, begin, end, best);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Scores);
template struct Scores<int8_t>;

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
