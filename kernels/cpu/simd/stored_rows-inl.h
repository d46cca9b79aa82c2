// Reads a search's rows as a lookup would: widened or decoded, and then at the length asked for.
// Highway includes this once for each instruction set, hence the unusual guard.

#if defined(KERNELS_CPU_SIMD_STORED_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_STORED_ROWS_INL_H_
#undef KERNELS_CPU_SIMD_STORED_ROWS_INL_H_
#else
#define KERNELS_CPU_SIMD_STORED_ROWS_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/core/quantized.h"
#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/simd/lanes-inl.h"

// A lambda whose vectors must stay in its caller's registers.
#undef EB_INLINED
#define EB_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {

template <typename T>
class StoredRows {
  using V = Accumulator<T>;
  using D = hn::ScalableTag<V>;
  using Vector = hn::Vec<D>;

 public:
  explicit StoredRows(const Search<T>& search)
      : layout_{search.bits, search.queries.width},
        stride_(search.rows.width),
        normalize_(search.normalize),
        max_norm_(static_cast<V>(search.pooling.max_norm)),
        scales_(search.normalize || search.pooling.Clips()) {}

  // Returns the row's values. It may put them into `scratch`, which has a vector to spare.
  HWY_INLINE const V* Values(const T* row, V* scratch) const {
    const D d;
    if constexpr (std::is_same_v<T, V>) {
      if (!scales_) return row;
    }
    ForEachVector([=](int64_t column, int64_t /*count*/, const auto& read)
                      EB_INLINED { hn::StoreU(read(row), d, scratch + column); });
    if (!scales_) return scratch;
    const V factor = hn::GetLane(FactorsFor(hn::Set(d, DotOf(scratch, scratch, layout_.width))));
    for (int64_t c = 0; c < layout_.width; ++c) scratch[c] *= factor;
    return scratch;
  }

  // These two take a row for each lane, from `first` on. A score is the product of both.

  HWY_INLINE Vector Dots(const T* first, const V* query) const {
    return SumEachRow(first,
                      [=](Vector values, int64_t column, int64_t count, Vector sum) EB_INLINED {
                        return hn::MulAdd(values, Read(D(), query + column, count), sum);
                      });
  }

  HWY_INLINE Vector Factors(const T* first) const {
    if (!scales_) return hn::Set(D(), 1);
    return FactorsFor(SumEachRow(
        first, [](Vector values, int64_t /*column*/, int64_t count, Vector sum) EB_INLINED {
          if (count < kLanes<D>) values = hn::IfThenElseZero(hn::FirstN(D(), count), values);
          return hn::MulAdd(values, values, sum);
        }));
  }

 private:
  HWY_INLINE Vector FactorsFor(Vector squares) const {
    const D d;
    const Vector one = hn::Set(d, 1);
    const Vector norms = hn::Sqrt(squares);
    if (!normalize_) return hn::Min(one, hn::Div(hn::Set(d, max_norm_), norms));
    return hn::IfThenElse(hn::Gt(norms, hn::Zero(d)), hn::Div(one, norms), one);
  }

  template <class AddTerm>
  HWY_INLINE Vector SumEachRow(const T* first, const AddTerm& add_term) const {
    const D d;
    Vector sums[kLanes<D>];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes<D>; ++i) sums[i] = hn::Zero(d);
    ForEachVector([&](int64_t column, int64_t count, const auto& read) EB_INLINED {
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes<D>; ++i) {
        sums[i] = add_term(read(first + i * stride_), column, count, sums[i]);
      }
    });
    return AddLanes<kLanes<D>>(sums);
  }

  // Each round adds neighbouring lanes, of two vectors at once. It ends with a lane for each row.
  template <int kCount>
  static HWY_INLINE Vector AddLanes(const Vector* sums) {
    if constexpr (kCount == 1) {
      return sums[0];
    } else {
      const Vector low = AddLanes<kCount / 2>(sums);
      const Vector high = AddLanes<kCount / 2>(sums + kCount / 2);
      return hn::Add(hn::ConcatEven(D(), high, low), hn::ConcatOdd(D(), high, low));
    }
  }

  // Calls visit(column, count, read) along a row. read(row) gives the values of those columns.
  template <class Visit>
  HWY_INLINE void ForEachVector(const Visit& visit) const {
    if (!std::is_same_v<T, int8_t> || layout_.bits == 8) return Walk<1>(0, layout_.width, visit);
    Walk<2>(0, layout_.CodeBytes(), visit);
    Walk<2>(1, layout_.width - layout_.CodeBytes(), visit);
  }

  // Through one of the kCodes parts of each element.
  template <int kCodes, class Visit>
  HWY_INLINE void Walk(int part, int64_t size, const Visit& visit) const {
    const int64_t first = part * layout_.CodeBytes();
    const int64_t scale_byte = layout_.ScaleByte();
    const auto step = [&](int64_t at, int64_t count) EB_INLINED {
      visit(first + at, count, [=](const T* row) EB_INLINED {
        const D d;
        if constexpr (std::is_same_v<T, int8_t>) {
          const auto codes = Codes<kCodes>(d, Read(hn::RebindToSigned<D>(), row + at, count), part);
          return hn::MulAdd(codes, hn::Set(d, FloatAt(row + scale_byte)),
                            hn::Set(d, FloatAt(row + scale_byte + sizeof(float))));
        } else {
          return Read(d, row + at, count);
        }
      });
    };
    int64_t at = 0;
    for (; at + kLanes<D> <= size; at += kLanes<D>) step(at, kLanes<D>);
    if (at < size) step(at, size - at);
  }

  RowLayout layout_;
  int64_t stride_;
  bool normalize_;
  V max_norm_;
  bool scales_;
};

}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_STORED_ROWS_INL_H_
