// Compares scores with each query's threshold. After the first rows, few pass.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/core/quantized.h"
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

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// So few queries would leave most lanes of a scan empty, and get a dot product each.
constexpr int64_t kFewQueries = 4;

// Gives rows as a lookup would read them, in the type of the scores.
template <typename T>
class Reader {
  using V = Accumulator<T>;
  using D = hn::ScalableTag<V>;

 public:
  // Decoding writes whole vectors, which may run past the row.
  explicit Reader(const Search<T>& search)
      : rows_(search.rows),
        layout_{search.bits, search.queries.width},
        normalize_(search.normalize),
        pooling_(search.pooling),
        row_(layout_.width + 1 + kLanes<D>) {}

  // The values last until the next call.
  HWY_INLINE const V* operator()(int64_t row) const {
    const V* values = Widen(rows_.Row(row));
    return normalize_ || pooling_.Clips() ? Scaled(values) : values;
  }

 private:
  HWY_INLINE const V* Widen(const T* stored) const {
    if constexpr (std::is_same_v<T, V>) {
      return stored;
    } else if constexpr (!std::is_same_v<T, int8_t>) {
      CopyRow(stored, layout_.width, row_.data());
    } else if (layout_.bits == 8) {
      Decode<1>(stored, 0);
    } else {
      Decode<2>(stored, 0);
      Decode<2>(stored, 1);
    }
    return row_.data();
  }

  template <int kCodes>
  HWY_INLINE void Decode(const int8_t* stored, int part) const {
    const D d;
    const hn::RebindToSigned<D> integers;
    const int64_t count = layout_.CodeBytes();
    const auto scale = hn::Set(d, FloatAt(stored + layout_.ScaleByte()));
    const auto offset = hn::Set(d, FloatAt(stored + layout_.OffsetByte()));
    V* to = row_.data() + part * count;
    const auto decode = [=](int64_t byte, int64_t bytes) HWY_ATTR {
      const auto codes = Codes<kCodes>(d, Read(integers, stored + byte, bytes), part);
      hn::StoreU(hn::MulAdd(scale, codes, offset), d, to + byte);
    };
    int64_t byte = 0;
    for (; byte + kLanes<D> <= count; byte += kLanes<D>) decode(byte, kLanes<D>);
    if (byte < count) decode(byte, count - byte);
  }

  const V* Scaled(const V* values) const {
    const V square = DotOf(values, values, layout_.width);
    const V to_unit = square > 0 ? 1 / std::sqrt(square) : 1;
    const V factor = normalize_ ? to_unit : static_cast<V>(pooling_.ClipFactor(square));
    V* to = row_.data();
    for (int64_t c = 0; c < layout_.width; ++c) to[c] = values[c] * factor;
    return to;
  }

  Matrix<const T> rows_;
  RowLayout layout_;
  bool normalize_;
  Pooling pooling_;
  Buffer<V> row_;
};

// Returns the query's new threshold.
template <typename T, typename V>
HWY_NOINLINE V Offer(const Search<T>& search, V score, int64_t row, Best<V>& best) {
  best.Offer({score, search.IdOf(row)});
  return best.threshold();
}

template <typename T, typename V>
void ScoreOneByOne(const Search<T>& search, const Matrix<const V> queries, int64_t begin,
                   int64_t end, Best<V>* best) {
  constexpr int64_t kBytesAhead = 4096;
  const Reader<T> read(search);
  const Matrix<const T> rows = search.rows;
  const int64_t ahead = CeilDiv(kBytesAhead, rows.RowBytes());
  for (int64_t row = begin; row < end; ++row) {
    if (row + ahead < end) Prefetch(rows.Row(row + ahead), rows.RowBytes());
    const V* values = read(row);
    for (int64_t i = 0; i < queries.rows; ++i) {
      const V score = DotOf(values, queries.Row(i), queries.width);
      if (HWY_UNLIKELY(score >= best[i].threshold())) Offer(search, score, row, best[i]);
    }
  }
}

template <typename T, typename V>
void ScoreInTiles(const Search<T>& search, const Matrix<const V> queries, int64_t begin,
                  int64_t end, Best<V>* best) {
  using D = hn::ScalableTag<V>;
  const D d;
  const Reader<T> read(search);
  Scan<V> scan(queries);
  V thresholds[kMaxHeld];
  std::fill_n(thresholds, kMaxHeld, std::numeric_limits<V>::quiet_NaN());  // Nothing passes it.
  for (int64_t i = 0; i < queries.rows; ++i) thresholds[i] = best[i].threshold();
  // Without keys, a later row loses a tie. For a query of zeros, every row is one.
  const bool offers_ties = search.keys != nullptr;

  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    for (int64_t i = 0; i < rows; ++i) scan.SetRow(i, read(first + i));
    scan.Expect(search.rows, first + rows);
    const Matrix<V> scores = scan.Score(rows);
    for (int64_t lane = 0; lane < queries.rows; lane += kLanes<D>) {
      auto bar = hn::LoadU(d, thresholds + lane);
      for (int64_t i = 0; i < rows; ++i) {
        const auto own = hn::Load(d, scores.Row(i) + lane);
        auto passes = offers_ties ? hn::Ge(own, bar) : hn::Gt(own, bar);
        if (HWY_LIKELY(hn::AllFalse(d, passes))) continue;
        for (uint64_t bits = hn::BitsFromMask(d, passes); bits != 0; bits &= bits - 1) {
          const int64_t query = lane + hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
          thresholds[query] = Offer(search, scores.Row(i)[query], first + i, best[query]);
        }
        bar = hn::LoadU(d, thresholds + lane);
      }
    }
  }
}

template <typename T>
void OfferRows(const Search<T>& search, int64_t first, int64_t count, int64_t begin, int64_t end,
               Best<Accumulator<T>>* best) {
  const Matrix<const Accumulator<T>> own{search.queries.Row(first), count, search.queries.width};
  if (search.queries.rows <= kFewQueries) return ScoreOneByOne(search, own, begin, end, best);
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
