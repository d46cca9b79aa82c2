// Scan: holds a block of vectors in cache, and scores the rows that stream past, a tile at a time.
// Each held vector has a lane of its own, so whatever folds the scores never adds across lanes.
// Highway includes this once for each instruction set, hence the unusual guard.

#if defined(KERNELS_CPU_SIMD_SCAN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_SIMD_SCAN_INL_H_
#undef KERNELS_CPU_SIMD_SCAN_INL_H_
#else
#define KERNELS_CPU_SIMD_SCAN_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "hwy/highway.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/lanes-inl.h"
#include "kernels/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTileRows = 48;

template <typename V>
class Scan {
 public:
  // `held` must not be empty.
  explicit Scan(Matrix<const V> held) : width_(held.width) {
    for (int64_t first = 0; first < width_; first += kPartWidth) {
      held_.emplace_back(WidthFrom(first), held.rows)
          .SetColumns(held.data + first, width_, WidthFrom(first));
    }
    tile_ = Buffer<V>(CeilDiv(width_, kPartWidth) * kTileRows * kStride);
    scores_ = Buffer<V>(kTileRows * lanes());
  }

  // Those past the held vectors repeat the last.
  int64_t lanes() const { return held_[0].padded_columns(); }

  HWY_INLINE void SetRow(int64_t row, const V* values) const {
    for (int64_t first = 0; first < width_; first += kPartWidth) {
      CopyRow(values + first, WidthFrom(first), TileAt(row, first));
    }
  }

  // Has the next Score fetch the tile of `matrix` that starts at row `first`, if there is one.
  template <typename T>
  void Expect(Matrix<const T> matrix, int64_t first) {
    const int64_t size = std::min(kTileRows, matrix.rows - first) * matrix.width;
    const int64_t products =
        std::min<int64_t>(kTileRows / kStripRows * held_[0].count(), Lookahead::kCapacity);
    for (int64_t at = 0, step = CeilDiv(size, products); at < size; at += step) {
      lookahead_.Add(matrix.Row(first) + at, std::min(step, size - at));
    }
  }

  // Scores the tile's first rows. Returns a row of lanes() for each.
  Matrix<V> Score(int64_t rows) {
    using Strip = typename Panels<V>::template Strip<kStride, 1>;
    const Matrix<V> scores{scores_.data(), rows, lanes()};
    for (int64_t first = 0; first < width_; first += kPartWidth) {
      for (int64_t row = 0; row < rows; row += kStripRows) {
        const Strip strip{TileAt(row, first), rows - row, WidthFrom(first)};
        held_[first / kPartWidth].Multiply(strip, /*add=*/first > 0, scores.Row(row), lookahead_);
      }
    }
    lookahead_.FetchRest();
    return scores;
  }

  // Adds to each lane of `sums`, which has a row for each column of the tile, the tile's first rows
  // times that lane of their `weights`.
  void AddRows(const Panels<V>& weights, int64_t rows, Matrix<V> sums) {
    using Strip = typename Panels<V>::template Strip<1, kStride>;
    for (int64_t first = 0; first < width_; first += kPartWidth) {
      for (int64_t c = 0; c < WidthFrom(first); c += kStripRows) {
        const Strip strip{TileAt(0, first) + c, WidthFrom(first) - c, rows};
        weights.Multiply(strip, /*add=*/true, sums.Row(first + c), lookahead_);
      }
    }
  }

 private:
  // A product needs a stride that the compiler knows, so wide rows are kept in parts. The margin
  // keeps rows from falling into the same sets of the cache.
  static constexpr int64_t kPartWidth = 256;
  static constexpr int64_t kStride = kPartWidth + 16;

  int64_t WidthFrom(int64_t first) const { return std::min(kPartWidth, width_ - first); }
  V* TileAt(int64_t row, int64_t first) const {
    return tile_.data() + (first / kPartWidth * kTileRows + row) * kStride;
  }

  int64_t width_;
  std::vector<Panels<V>> held_;
  Buffer<V> tile_;
  Buffer<V> scores_;
  Lookahead lookahead_;
};

}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_SIMD_SCAN_INL_H_
