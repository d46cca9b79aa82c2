// Matrix products that gather their rows a few at a time, and scatter them while they are in cache.

#include "kernels/cpu/simd/gemm.h"

#include <algorithm>
#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/types.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"
#include "kernels/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// Between gathered rows. The margin keeps them from falling into the same sets of the cache.
constexpr int64_t kStride = Gemm<float>::kTileRows + 16;
// Outer products are added up this many at a time. Both factors and the sums share the L2 cache.
constexpr int64_t kOuterDepth = Lookahead::kCapacity / 2;

// A matrix of one column would fill one lane of a panel.
template <typename T>
void MultiplyByColumn(const Product<T>& product, const Selection rows) {
  const Matrix<const T> input = product.input;
  const int64_t ahead_bytes = std::min(input.width, Gemm<T>::kTileColumns) * int64_t{sizeof(T)};
  for (int64_t i = 0; i < rows.size; ++i) {
    if (i + kStripRows < rows.size) Prefetch(input.Row(rows[i + kStripRows]), ahead_bytes);
    const auto dot = DotOf(input.Row(rows[i]), product.matrix.data, input.width);
    CopyRow(&dot, 1, product.output.Row(rows[i]), product.bias);
  }
}

template <typename T>
void PackTile(const Product<T>& product, int64_t first_row, int64_t depth, int64_t first_column,
              const Panels<Accumulator<T>>& panels) {
  const Matrix<const T> matrix = product.matrix;
  if (product.transposed) {
    return panels.SetColumns(matrix.Row(first_column) + first_row, matrix.width, depth);
  }
  for (int64_t k = 0; k < depth; ++k) panels.SetRow(k, matrix.Row(first_row + k) + first_column);
}

template <typename T>
void MultiplyRows(const Product<T>& product, const Selection rows, const int64_t first_column) {
  using V = Accumulator<T>;
  using Strip = typename Panels<V>::template Strip<kStride, 1>;
  constexpr int64_t kDepth = Gemm<T>::kTileRows;
  if (product.output.width == 1) return MultiplyByColumn(product, rows);
  const Matrix<const T> input = product.input;
  const int64_t columns = std::min(Gemm<T>::kTileColumns, product.output.width - first_column);
  const T* bias = product.bias ? product.bias + first_column : nullptr;
  const auto output = [&](int64_t i) { return product.output.Row(rows[i]) + first_column; };

  const Panels<V> panels(std::min(kDepth, input.width), columns);
  // Only a matrix of several tiles in depth needs to keep the sums of every row.
  const bool is_deep = input.width > kDepth;
  const int64_t stride = panels.padded_columns();
  const Buffer<V> all_sums((is_deep ? rows.size : kStripRows) * stride);
  V gathered[kStripRows * kStride];
  Lookahead lookahead;

  // Rows of no width take one turn too, which writes the bias.
  for (int64_t first = 0; first == 0 || first < input.width; first += kDepth) {
    const int64_t depth = std::min(kDepth, input.width - first);
    const bool is_last = first + depth == input.width;
    PackTile(product, first, depth, first_column, panels);
    for (int64_t begin = 0; begin < rows.size; begin += kStripRows) {
      const int64_t end = std::min(begin + kStripRows, rows.size);
      for (int64_t i = begin; i < end; ++i) {
        CopyRow(input.Row(rows[i]) + first, depth, gathered + (i - begin) * kStride);
        if (i + kStripRows >= rows.size) continue;
        lookahead.Add(input.Row(rows[i + kStripRows]) + first, depth);
        if (is_last) lookahead.Add(output(i + kStripRows), columns);
      }
      V* sums = all_sums.data() + (is_deep ? begin * stride : 0);
      panels.Multiply(Strip{gathered, end - begin, depth}, /*add=*/first > 0, sums, lookahead);
      lookahead.FetchRest();
      for (int64_t i = begin; i < end && is_last; ++i) {
        CopyRow(sums + (i - begin) * stride, columns, output(i), bias);
      }
    }
  }
}

template <typename T>
void SumOuterProducts(const OuterProducts<T>& products, const Selection rows,
                      const int64_t first_row, const int64_t first_column) {
  using V = Accumulator<T>;
  using Strip = typename Panels<V>::template Strip<1, kStride>;
  const int64_t height = std::min(Gemm<T>::kTileRows, products.left.width - first_row);
  const int64_t columns = std::min(Gemm<T>::kTileColumns, products.right.width - first_column);
  const auto left = [&](int64_t i) { return products.left.Row(rows[i]) + first_row; };
  const auto right = [&](int64_t i) { return products.right.Row(rows[i]) + first_column; };
  const auto store = [&, to = products.destination](const V* sums, int64_t row) HWY_ATTR {
    const int64_t offset = (first_row + row) * products.right.width + first_column;
    if (to.unfinished) return CopyRow(sums, columns, to.unfinished + offset);
    CopyRow(sums, columns, to.rows + offset);
  };

  const Panels<V> panels(std::min(kOuterDepth, rows.size), columns);
  const bool is_deep = rows.size > kOuterDepth;
  const int64_t stride = panels.padded_columns();
  const Buffer<V> all_sums((is_deep ? height : kStripRows) * stride);
  const Buffer<V> gathered(std::min(kOuterDepth, rows.size) * kStride);
  Lookahead lookahead;

  for (int64_t first = 0; first < rows.size; first += kOuterDepth) {
    const int64_t depth = std::min(kOuterDepth, rows.size - first);
    const bool is_last = first + depth == rows.size;
    for (int64_t i = first; i < first + depth; ++i) {
      CopyRow(left(i), height, gathered.data() + (i - first) * kStride);
      panels.SetRow(i - first, right(i));
      if (i + kOuterDepth >= rows.size) continue;
      lookahead.Add(left(i + kOuterDepth), height);
      lookahead.Add(right(i + kOuterDepth), columns);
    }
    for (int64_t begin = 0; begin < height; begin += kStripRows) {
      const int64_t end = std::min(begin + kStripRows, height);
      V* sums = all_sums.data() + (is_deep ? begin * stride : 0);
      panels.Multiply(Strip{gathered.data() + begin, end - begin, depth}, /*add=*/first > 0, sums,
                      lookahead);
      for (int64_t row = begin; row < end && is_last; ++row) {
        store(sums + (row - begin) * stride, row);
      }
    }
    lookahead.FetchRest();
  }
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename T>
void Gemm<T>::Multiply(const Product<T>& product, Selection rows, int64_t first_column) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MultiplyRows<T>)(product, rows, first_column);
}

template <typename T>
void Gemm<T>::Sum(const OuterProducts<T>& products, Selection rows, int64_t first_row,
                  int64_t first_column) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SumOuterProducts<T>)(products, rows, first_row, first_column);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Gemm);

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
