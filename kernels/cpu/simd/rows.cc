// SIMD loops over single rows, pairs of rows and tiles.

#include <algorithm>
#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// Rows between a prefetch and its use.
constexpr int kRowsAhead = 32;

template <typename T>
using Tag = hn::ScalableTag<Accumulator<T>>;

template <typename T>
HWY_INLINE Accumulator<T> WinnerDotOf(const T* first, const T* second, int64_t width,
                                      const int32_t* winners, int32_t position) {
  const Tag<T> d;
  auto sum = hn::Zero(d);
  for (int64_t c = 0; c < width; c += kLanes<Tag<T>>) {
    const auto product = hn::Mul(Read(d, first + c, width - c), Read(d, second + c, width - c));
    sum = hn::Add(sum, hn::IfThenElseZero(WonBy(d, position, winners + c, width - c), product));
  }
  return hn::ReduceSum(d, sum);
}

template <typename T>
void DotRows(int count, const T* const* first, const T* const* second, int64_t width,
             Accumulator<T>* dots, Winners winners, const int32_t* positions) {
  // The hardware's own prefetcher takes over in a longer row.
  const int64_t bytes = std::min<int64_t>(width * sizeof(T), 1024);
  for (int i = -kRowsAhead; i < count; ++i) {
    const int ahead = i + kRowsAhead;
    if (ahead < count && (ahead == 0 || first[ahead] != first[ahead - 1]))
      Prefetch(first[ahead], bytes);
    if (i < 0) continue;
    dots[i] = winners ? WinnerDotOf(first[i], second[i], width, winners[i], positions[i])
                      : DotOf(first[i], second[i], width);
  }
}

template <typename T>
void RejectRow(const T* row, Accumulator<T> squared_norm, Accumulator<T> factor, int64_t width,
               Accumulator<T>* sums) {
  const Tag<T> d;
  const auto along = hn::Set(d, DotOf(row, sums, width) / squared_norm);
  for (int64_t c = 0; c < width; c += kLanes<Tag<T>>) {
    const auto rest =
        hn::NegMulAdd(along, Read(d, row + c, width - c), Read(d, sums + c, width - c));
    Write(d, hn::Mul(hn::Set(d, factor), rest), sums + c, width - c);
  }
}

template <typename T>
void FinishRow(const Accumulator<T>* sums, Accumulator<T> divisor, int64_t width, T* row) {
  const Tag<T> d;
  for (int64_t c = 0; c < width; c += kLanes<Tag<T>>) {
    Write(d, Divide(d, Read(d, sums + c, width - c), divisor), row + c, width - c);
  }
}

template <typename T>
void PackTile(Matrix<const T> rows, int64_t first_column, Accumulator<T>* tile) {
  const Tag<T> d;
  const int64_t columns = std::min(Tiles<T>::kColumns, rows.width - first_column);
  for (int64_t row = 0; row < rows.rows; ++row, tile += Tiles<T>::kColumns) {
    const T* from = rows.Row(row) + first_column;
    if (row + kRowsAhead < rows.rows) Prefetch(from + kRowsAhead * rows.width, columns * sizeof(T));
    for (int64_t c = 0; c < Tiles<T>::kColumns; c += kLanes<Tag<T>>) {
      Write(d, c < columns ? Read(d, from + c, columns - c) : hn::Zero(d), tile + c);
    }
  }
}

template <typename T>
void AccumulateTile(const Accumulator<T>* tile, const Entry<Accumulator<T>>* begin,
                    const Entry<Accumulator<T>>* end, int64_t first_bag, Accumulator<T>* sums) {
  const Tag<T> d;
  for (const auto* entry = begin; entry < end; ++entry) {
    const Accumulator<T>* row = tile + entry->key * Tiles<T>::kColumns;
    Accumulator<T>* sum = sums + (entry->bag - first_bag) * Tiles<T>::kColumns;
    const auto weight = hn::Set(d, entry->weight);
    for (int64_t c = 0; c < Tiles<T>::kColumns; c += kLanes<Tag<T>>) {
      Write(d, hn::MulAdd(weight, Read(d, row + c), Read(d, sum + c)), sum + c);
    }
  }
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename T>
void Rows<T>::Dot(int count, const T* const* first, const T* const* second, int64_t width,
                  Accumulator<T>* dots, Winners winners, const int32_t* positions) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(DotRows<T>)(count, first, second, width, dots, winners,
                                                positions);
}

template <typename T>
void Rows<T>::Reject(const T* row, Accumulator<T> squared_norm, Accumulator<T> factor,
                     int64_t width, Accumulator<T>* sums) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(RejectRow<T>)(row, squared_norm, factor, width, sums);
}

template <typename T>
void Rows<T>::Finish(const Accumulator<T>* sums, Accumulator<T> divisor, int64_t width, T* row) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(FinishRow<T>)(sums, divisor, width, row);
}

template <typename T>
void Tiles<T>::Pack(Matrix<const T> rows, int64_t first_column, Accumulator<T>* tile) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(PackTile<T>)(rows, first_column, tile);
}

template <typename T>
void Tiles<T>::Accumulate(const Accumulator<T>* tile, const Entry<Accumulator<T>>* begin,
                          const Entry<Accumulator<T>>* end, int64_t first_bag,
                          Accumulator<T>* sums) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(AccumulateTile<T>)(tile, begin, end, first_bag, sums);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Rows);
EB_INSTANTIATE_FOR_ELEMENT_TYPES(Tiles);

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
