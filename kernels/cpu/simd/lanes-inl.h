// Small pieces of the SIMD loops, above all loads and stores that convert the element type.
// Highway includes this once for each instruction set, hence the unusual guard.

#if defined(KERNELS_CPU_SIMD_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_LANES_INL_H_
#undef KERNELS_CPU_SIMD_LANES_INL_H_
#else
#define KERNELS_CPU_SIMD_LANES_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/core/lookup.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/simd/loops.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr int64_t kLanes = hn::MaxLanes(D());

// Converts a vector to the lane type of D, which may be wider, narrower or the same.
template <class D, class V>
HWY_INLINE hn::Vec<D> Convert(D d, V vector) {
  if constexpr (hwy::IsSame<hn::TFromV<V>, hwy::float16_t>() && HWY_TARGET >= HWY_SSE4) {
    // Where the CPU may lack the instruction, Highway's emulation reads infinity and NaN as numbers
    // from 65536 up. Setting their exponent bits restores them.
    const auto wide = hn::PromoteTo(d, vector);
    const auto is_special = hn::Ge(hn::Abs(wide), hn::Set(d, 65536.0F));
    return hn::Or(wide, hn::IfThenElseZero(is_special, hn::Inf(d)));
  } else if constexpr (sizeof(hn::TFromV<V>) < sizeof(hn::TFromD<D>)) {
    return hn::PromoteTo(d, vector);
  } else if constexpr (sizeof(hn::TFromV<V>) > sizeof(hn::TFromD<D>)) {
    return hn::DemoteTo(d, vector);
  } else {
    return vector;
  }
}

// Loads `count` elements, with zeros in the remaining lanes.
template <class D, typename T>
HWY_INLINE hn::Vec<D> Read(D d, const T* from, int64_t count = kLanes<D>) {
  const hn::Rebind<T, D> stored;
  return Convert(d, count >= kLanes<D> ? hn::LoadU(stored, from) : hn::LoadN(stored, from, count));
}

// Stores the first `count` lanes.
template <class D, typename T>
HWY_INLINE void Write(D /*d*/, hn::Vec<D> vector, T* to, int64_t count = kLanes<D>) {
  const hn::Rebind<T, D> stored;
  if (count >= kLanes<D>) {
    hn::StoreU(Convert(stored, vector), stored, to);
  } else {
    hn::StoreN(Convert(stored, vector), stored, to, count);
  }
}

// Converts a row to another type, after adding `bias` if there is one.
template <typename From, typename To>
HWY_INLINE void CopyRow(const From* from, int64_t width, To* to, const To* bias = nullptr) {
  using D = hn::ScalableTag<Accumulator<From>>;
  const D d;
  const auto copy = [=](int64_t c, int64_t count) HWY_ATTR {
    const auto values = Read(d, from + c, count);
    Write(d, bias ? hn::Add(values, Read(d, bias + c, count)) : values, to + c, count);
  };
  if (width < kLanes<D>) return copy(0, width);
  // The last vector is moved back to end with the row, because masks are slow.
  for (int64_t c = 0; c + kLanes<D> < width; c += kLanes<D>) copy(c, kLanes<D>);
  copy(width - kLanes<D>, kLanes<D>);
}

// The codes in one of the kCodes parts of each byte, counted from the low bits.
template <int kCodes, class D>
HWY_INLINE hn::Vec<D> Codes(D d, hn::Vec<hn::RebindToSigned<D>> bytes, int part) {
  if constexpr (kCodes == 1) return hn::ConvertTo(d, bytes);
  return hn::ConvertTo(
      d, part == 0 ? hn::ShiftRight<28>(hn::ShiftLeft<28>(bytes)) : hn::ShiftRight<4>(bytes));
}

// The lanes in which `winners` holds `position`.
template <class D>
HWY_INLINE hn::Mask<D> WonBy(D d, int32_t position, const int32_t* winners,
                             int64_t count = kLanes<D>) {
  const hn::RebindToSigned<D> integers;
  return hn::RebindMask(d, hn::Eq(Read(integers, winners, count), hn::Set(integers, position)));
}

// Division in which a zero divisor gives zeros.
template <class D>
HWY_INLINE hn::Vec<D> Divide(D d, hn::Vec<D> sums, hn::TFromD<D> divisor) {
  return divisor == 0 ? hn::Zero(d) : hn::Div(sums, hn::Set(d, divisor));
}

// A dot product, with the widest vectors that the row can fill.
template <typename T, typename Other, class D = hn::ScalableTag<Accumulator<T>>>
HWY_INLINE Accumulator<T> DotOf(const T* first, const Other* second, int64_t width) {
  const D d;
  constexpr int64_t kStep = kLanes<D>;
  if constexpr (kStep > 1) {
    if (width < kStep) {
      return DotOf<T, Other, hn::CappedTag<Accumulator<T>, kStep / 2>>(first, second, width);
    }
  }
  // Two sums, so that each addition need not wait for the one before.
  auto even = hn::Zero(d);
  auto odd = hn::Zero(d);
  int64_t c = 0;
  for (; c + 2 * kStep <= width; c += 2 * kStep) {
    even = hn::MulAdd(Read(d, first + c), Read(d, second + c), even);
    odd = hn::MulAdd(Read(d, first + c + kStep), Read(d, second + c + kStep), odd);
  }
  if (c + kStep <= width) {
    even = hn::MulAdd(Read(d, first + c), Read(d, second + c), even);
    c += kStep;
  }
  if (c < width) {
    // The last vector is moved back to end with the row, less the lanes that were counted.
    const int64_t last = width - kStep;
    const auto products = hn::Mul(Read(d, first + last), Read(d, second + last));
    odd = hn::Add(odd, hn::IfThenZeroElse(hn::FirstN(d, c - last), products));
  }
  return hn::ReduceSum(d, hn::Add(even, odd));
}

HWY_INLINE void Prefetch(const void* from, int64_t bytes) {
  const auto* start = static_cast<const char*>(from);
  for (int64_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    PrefetchLine(start + offset);
  }
  // A span that is not a whole number of lines may end in one more.
  if (bytes % kCacheLineBytes != 0) PrefetchLine(start + bytes - 1);
}

// Prefetches spans of about kBytes or more, without a loop over the first kBytes. In a loop over
// short rows, every spare instruction takes the place of a load that could be in flight.
template <int64_t kBytes>
class RowPrefetcher {
 public:
  // Entries between a row's prefetch and its use: enough to cover the latency of memory.
  static constexpr int kDistance = kBytes <= 2 * kCacheLineBytes   ? 64
                                   : kBytes <= 4 * kCacheLineBytes ? 32
                                                                   : 16;

  explicit RowPrefetcher(int64_t bytes)
      : bytes_(bytes), has_rest_(bytes > kBytes || bytes % kCacheLineBytes != 0) {}

  HWY_INLINE void operator()(const void* from) const {
    const auto* start = static_cast<const char*>(from);
    HWY_UNROLL(16)
    for (int64_t line = 0; line < kLines; ++line) PrefetchLine(start + line * kCacheLineBytes);
    if (!has_rest_) return;
    PrefetchLine(start + bytes_ - 1);
    for (int64_t at = kLines * kCacheLineBytes; at < bytes_ - 1; at += kCacheLineBytes) {
      PrefetchLine(start + at);
    }
  }

 private:
  static constexpr int64_t kLines = (kBytes + kCacheLineBytes - 1) / kCacheLineBytes;

  int64_t bytes_;
  bool has_rest_;
};

// Where a loop finds each entry's row and weight: in the list, or in the batch itself.
template <typename T>
struct Listed {
  const Worklist<T>& list;

  HWY_INLINE const T* Row(int64_t entry) const { return list.rows[entry]; }
  HWY_INLINE Accumulator<T> Weight(int64_t entry) const { return list.weights[entry]; }
};

template <typename T>
struct InPlace {
  const Worklist<T>& list;  // For its groups alone.
  const T* table;
  int64_t width;
  const int64_t* ids;
  const Accumulator<T>* weights;

  HWY_INLINE const T* Row(int64_t entry) const { return table + ids[entry] * width; }
  HWY_INLINE Accumulator<T> Weight(int64_t entry) const { return weights[entry]; }
};

// Calls loop(entries) on a task's bags, or returns false unless every id names a row. The loop is
// spared all branches: it gets ids of one type, and weights even if they are ones.
template <typename T, class Loop>
HWY_INLINE bool WithEntriesInPlace(const Lookup<T>& lookup, const Task& task, const Loop& loop) {
  const IdFilter filter = lookup.filter();
  const Ids given = lookup.bags.ids.From(task.begin);
  const int64_t size = task.end - task.begin;
  int64_t ids[kMaxTaskSize];
  int64_t kept = 0;
  for (int64_t i = 0; i < size; ++i) kept += filter.Keeps(ids[i] = given[i]);
  if (kept < size) return false;

  Worklist<T> list(lookup.table);
  list.SetGroups(task, lookup.bags.splits);
  const Accumulator<T>* weights = lookup.bags.weights;
  if (!weights) std::fill_n(list.weights, size, 1);
  loop(InPlace<T>{list, lookup.table.data, list.width, ids,
                  weights ? weights + task.begin : list.weights});
  return true;
}

}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_LANES_INL_H_
