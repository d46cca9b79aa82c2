// The inner loops of a matrix product. The right factor is packed into panels, each a few columns
// wide. A strip of a few rows of the left factor times one panel fills the vector registers.
// Highway includes this once for each instruction set, hence the unusual guard.

#if defined(KERNELS_CPU_SIMD_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_PANELS_INL_H_
#undef KERNELS_CPU_SIMD_PANELS_INL_H_
#else
#define KERNELS_CPU_SIMD_PANELS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {

// With two vectors in each row, a strip's sums take three quarters of the registers.
inline constexpr int kStripRows = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 12 : 6;

// Rows that will be needed soon. They are requested one at a time between products: all at once,
// they would stall the core.
class Lookahead {
 public:
  static constexpr int kCapacity = 256;

  template <typename T>
  void Add(const T* row, int64_t width) {
    spans_[size_++] = {row, width * int64_t{sizeof(T)}};
  }

  HWY_INLINE void FetchOne() {
    if (next_ == size_) return;
    Prefetch(spans_[next_].start, spans_[next_].bytes);
    ++next_;
  }

  void FetchRest() {
    while (next_ < size_) FetchOne();
    next_ = size_ = 0;
  }

 private:
  struct Span {
    const void* start;
    int64_t bytes;
  };
  Span spans_[kCapacity];
  int size_ = 0;
  int next_ = 0;
};

// A packed right factor of up to `max_depth` rows, in the type V in which it is multiplied.
template <typename V>
class Panels {
  using D = hn::ScalableTag<V>;
  static constexpr int64_t kStep = kLanes<D>;
  static constexpr int64_t kTransposedAtOnce = 4;

 public:
  static constexpr int64_t kWidth = std::max(2 * kStep, kTransposedAtOnce);
  static constexpr int kVectors = kWidth / kStep;

  // An odd number of rows keeps the panels from starting in the same sets of the cache.
  Panels(int64_t max_depth, int64_t columns)
      : columns_(columns), capacity_(max_depth | 1), data_(capacity_ * padded_columns()) {}

  int64_t count() const { return CeilDiv(columns_, kWidth); }
  int64_t padded_columns() const { return count() * kWidth; }

  // The next row is kWidth further on.
  V* At(int64_t row, int64_t column) const {
    return data_.data() + (column / kWidth * capacity_ + row) * kWidth + column % kWidth;
  }

  template <typename T>
  HWY_INLINE void SetRow(int64_t row, const T* from) const {
    const D d;
    const int64_t columns = columns_;
    const int64_t panel_size = capacity_ * kWidth;
    V* to = At(row, 0);
    int64_t first = 0;
    for (; first + kWidth <= columns; first += kWidth, to += panel_size) {
      for (int64_t c = 0; c < kWidth; c += kStep) hn::Store(Read(d, from + first + c), d, to + c);
    }
    for (int64_t c = 0; c < kWidth && first < columns; c += kStep) {
      const int64_t left = columns - first - c;
      hn::Store(left > 0 ? Read(d, from + first + c, left) : hn::Zero(d), d, to + c);
    }
  }

  // Column c is the `depth` values at from + c × stride.
  template <typename T>
  void SetColumns(const T* from, int64_t stride, int64_t depth) const {
    const D d;
    for (int64_t c = 0; c < padded_columns(); c += kTransposedAtOnce) {
      // Padding repeats the last column.
      const auto column = [&](int i) { return from + std::min(c + i, columns_ - 1) * stride; };
      const T* const sources[] = {column(0), column(1), column(2), column(3)};
      V* to = At(0, c);
      const auto transpose = [&](int64_t first, int64_t count) HWY_ATTR {
        V rows[kStep * kTransposedAtOnce];
        hn::StoreInterleaved4(
            Read(d, sources[0] + first, count), Read(d, sources[1] + first, count),
            Read(d, sources[2] + first, count), Read(d, sources[3] + first, count), d, rows);
        for (int64_t i = 0; i < count; ++i, to += kWidth) {
          hwy::CopyBytes<kTransposedAtOnce * sizeof(V)>(rows + i * kTransposedAtOnce, to);
        }
      };
      int64_t first = 0;
      for (; first + kStep <= depth; first += kStep) transpose(first, kStep);
      if (first < depth) transpose(first, depth - first);
    }
  }

  // Element (i, k) of a strip is at data[i × kRowStep + k × kDepthStep].
  template <int64_t kRowStep, int64_t kDepthStep>
  struct Strip {
    const V* data;
    int64_t rows;
    int64_t depth;
  };

  // Stores strip × panels in `sums`, whose rows have padded_columns(), or adds it to them. It takes
  // at most kStripRows rows of the strip.
  template <int kRows = kStripRows, int64_t kRowStep, int64_t kDepthStep>
  HWY_NOINLINE void Multiply(const Strip<kRowStep, kDepthStep> strip, bool add, V* sums,
                             Lookahead& lookahead) const {
    if constexpr (kRows > 1) {
      if (strip.rows < kRows) return Multiply<kRows - 1>(strip, add, sums, lookahead);
    }
    const D d;
    const int64_t stride = padded_columns();
    for (int64_t column = 0; column < stride; column += kWidth) {
      lookahead.FetchOne();
      hn::Vec<D> tile[kRows * kVectors];
      HWY_UNROLL(24)
      for (int t = 0; t < kRows * kVectors; ++t) tile[t] = hn::Zero(d);

      const V* left = strip.data;
      const V* right = At(0, column);
      HWY_UNROLL(4)
      for (int64_t k = 0; k < strip.depth; ++k, left += kDepthStep, right += kWidth) {
        HWY_UNROLL(24)
        for (int t = 0; t < kRows * kVectors; ++t) {
          tile[t] = hn::MulAdd(hn::Set(d, left[t / kVectors * kRowStep]),
                               hn::Load(d, right + t % kVectors * kStep), tile[t]);
        }
      }

      HWY_UNROLL(24)
      for (int t = 0; t < kRows * kVectors; ++t) {
        V* to = sums + t / kVectors * stride + column + t % kVectors * kStep;
        hn::Store(add ? hn::Add(tile[t], hn::Load(d, to)) : tile[t], d, to);
      }
    }
  }

 private:
  int64_t columns_;
  int64_t capacity_;
  Buffer<V> data_;
};

}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_PANELS_INL_H_
