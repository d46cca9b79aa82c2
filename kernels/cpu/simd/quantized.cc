// Sums quantized rows in registers, as Σ (weight × scale) × code + Σ weight × offset. Codes are
// centred on zero, so the two sums do not cancel.

#include "kernels/cpu/simd/quantized.h"

#include <algorithm>
#include <cstdint>

#include "kernels/core/quantized.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/quantized.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// Half of the vector registers.
constexpr int kSums = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 16 : 8;

// Sums kVectors vectors of bytes, from `first` on, for every group. The last may run past the codes
// into the rest of the row; those lanes are not stored.
template <class D, int kCodes, int kVectors, class Entries>
HWY_NOINLINE void SumBytes(const Entries entries, const RowLayout layout,
                           const Destination<float> to, const int64_t first) {
  const D d;
  const hn::RebindToSigned<D> integers;
  const int64_t code_bytes = layout.CodeBytes();
  const Worklist<int8_t>& list = entries.list;
  using Prefetcher = RowPrefetcher<kVectors * kLanes<D>>;
  const Prefetcher prefetch(layout.RowBytes());
  const int prefetch_end = list.prefetch && first == 0 ? list.size() : 0;
  for (int entry = 0; entry < std::min(Prefetcher::kDistance, prefetch_end); ++entry) {
    prefetch(entries.Row(entry));
  }

  for (int64_t group = 0, entry = 0; group < list.groups; ++group) {
    hn::Vec<D> sums[kCodes * kVectors];
    HWY_UNROLL(16)
    for (int i = 0; i < kCodes * kVectors; ++i) sums[i] = hn::Zero(d);
    float offset = 0;
    for (const int end = list.splits[group + 1]; entry < end; ++entry) {
      if (HWY_LIKELY(entry < prefetch_end - Prefetcher::kDistance)) {
        prefetch(entries.Row(entry + Prefetcher::kDistance));
      }
      const int8_t* row = entries.Row(entry);
      const int8_t* codes = row + first;
      const auto factor = hn::Set(d, entries.Weight(entry) * FloatAt(row + layout.ScaleByte()));
      offset += entries.Weight(entry) * FloatAt(row + layout.OffsetByte());
      HWY_UNROLL(16)
      for (int i = 0; i < kCodes * kVectors; ++i) {
        const auto bytes = Read(integers, codes + i / kCodes * kLanes<D>);
        sums[i] = hn::MulAdd(factor, Codes<kCodes>(d, bytes, i % kCodes), sums[i]);
      }
    }

    float* output = (to.unfinished ? to.unfinished : to.rows) + group * layout.width;
    HWY_UNROLL(16)
    for (int i = 0; i < kCodes * kVectors; ++i) {
      const int64_t byte = first + i / kCodes * kLanes<D>;
      const int64_t column = i % kCodes * code_bytes + byte;
      const auto sum = hn::Add(sums[i], hn::Set(d, offset));
      Write(d, to.divisors ? Divide(d, sum, to.divisors[group]) : sum, output + column,
            std::min(code_bytes - byte, layout.width - column));
    }
  }
}

// Calls SumBytes with as many vectors as the remaining codes need, up to kVectors.
template <class D, int kCodes, int kVectors, class Entries>
void SumBlock(const Entries& entries, RowLayout layout, const Destination<float>& to,
              int64_t first) {
  if constexpr (kVectors > 1) {
    if (layout.CodeBytes() - first <= (kVectors - 1) * kLanes<D>) {
      return SumBlock<D, kCodes, kVectors - 1>(entries, layout, to, first);
    }
  }
  SumBytes<D, kCodes, kVectors>(entries, layout, to, first);
}

// Walks the row in blocks, with the widest vectors that end within it.
template <class D, int kCodes, class Entries>
void SumRows(const Entries& entries, RowLayout layout, const Destination<float>& to) {
  if constexpr (kLanes<D> > 8) {  // Eight bytes always follow the codes.
    if (CeilDiv(layout.CodeBytes(), kLanes<D>) * kLanes<D> > layout.RowBytes()) {
      return SumRows<hn::Half<D>, kCodes>(entries, layout, to);
    }
  }
  constexpr int kVectors = kSums / kCodes;
  for (int64_t first = 0; first < layout.CodeBytes(); first += kVectors * kLanes<D>) {
    SumBlock<D, kCodes, kVectors>(entries, layout, to, first);
  }
}

template <class Entries>
void SumEntries(const Entries& entries, RowLayout layout, const Destination<float>& to) {
  using D = hn::ScalableTag<float>;
  if (layout.bits == 8) return SumRows<D, 1>(entries, layout, to);
  SumRows<D, 2>(entries, layout, to);
}

void SumQuantizedGroups(const Worklist<int8_t>& list, RowLayout layout,
                        const Destination<float>& to) {
  SumEntries(Listed<int8_t>{list}, layout, to);
}

bool SumQuantizedBags(const Lookup<int8_t>& lookup, const Task& task, RowLayout layout,
                      const Destination<float>& to) {
  return WithEntriesInPlace(lookup, task, [&](const InPlace<int8_t>& entries) HWY_ATTR {
    SumEntries(entries, layout, to);
  });
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

HWY_EXPORT(SumQuantizedGroups);
HWY_EXPORT(SumQuantizedBags);

void SumQuantized(const Worklist<int8_t>& list, RowLayout layout,
                  const Destination<float>& destination) {
  HWY_DYNAMIC_DISPATCH(SumQuantizedGroups)(list, layout, destination);
}

bool SumQuantizedInPlace(const Lookup<int8_t>& lookup, const Task& task, RowLayout layout,
                         const Destination<float>& destination) {
  return HWY_DYNAMIC_DISPATCH(SumQuantizedBags)(lookup, task, layout, destination);
}

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
