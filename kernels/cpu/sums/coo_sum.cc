#include "kernels/cpu/sums/coo_sum.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/sums/group_sums.h"

namespace tf_embeddingbag::cpu {
namespace {

// Puts a new outermost axis around `offsets`.
void Repeat(std::vector<int64_t>& offsets, int64_t size, int64_t stride) {
  const size_t inner = offsets.size();
  offsets.resize(inner * size);
  for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + stride;
}

// The columns of a row, with the summed axes innermost: each sum's terms are side by side.
std::vector<int64_t> TermsOfSums(const std::vector<DenseAxis>& axes) {
  std::vector<int64_t> columns = {0};
  for (const bool summed : {true, false}) {
    int64_t stride = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend(); stride *= axis->size, ++axis) {
      if (axis->summed == summed) Repeat(columns, axis->size, stride);
    }
  }
  return columns;
}

// For each column of a row, the sum that it goes into.
std::vector<int64_t> SumOfColumns(const std::vector<DenseAxis>& axes) {
  std::vector<int64_t> sums = {0};
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    Repeat(sums, axis->size, axis->summed ? 0 : stride);
    if (!axis->summed) stride *= axis->size;
  }
  return sums;
}

// Sums along the dense axes, in double so that a long axis keeps its accuracy. Several rows go
// abreast: their additions do not wait for each other, and they share the loops' overhead.
template <int kRows = 8, typename V>
void Fold(Matrix<const V> rows, const int64_t* columns, Matrix<V> folded) {
  const int64_t terms = rows.width / folded.width;
  int64_t first = 0;
  for (; first + kRows <= rows.rows; first += kRows) {
    for (int64_t sum = 0; sum < folded.width; ++sum) {
      double totals[kRows] = {};
      for (int64_t term = sum * terms; term < (sum + 1) * terms; ++term) {
        for (int i = 0; i < kRows; ++i) totals[i] += rows.Row(first + i)[columns[term]];
      }
      for (int i = 0; i < kRows; ++i) folded.Row(first + i)[sum] = static_cast<V>(totals[i]);
    }
  }
  if constexpr (kRows > 1) {
    const int64_t rest = rows.rows - first;
    Fold<1, V>({rows.Row(first), rest, rows.width}, columns,
               {folded.Row(first), rest, folded.width});
  }
}

// Copies to each row of `gradient` the columns `sources` of its group's row. Short rows have their
// width as a constant, or a loop along them would be mostly overhead.
template <int kWidth = 8, typename T>
void Spread(const Matrix<const T> upstream, const int32_t* group_of, const int64_t* sources,
            const Matrix<T> gradient) {
  if constexpr (kWidth > 0) {
    if (gradient.width != kWidth) return Spread<kWidth - 1>(upstream, group_of, sources, gradient);
  }
  const int64_t width = kWidth > 0 ? kWidth : gradient.width;
  for (int64_t i = 0; i < gradient.rows; ++i) {
    const T* from = upstream.Row(group_of[i]);
    T* to = gradient.data + i * width;
    if (upstream.width == width) {
      std::memcpy(to, from, width * sizeof(T));
    } else if (upstream.width == 1) {
      std::fill_n(to, width, T{*from});
    } else {
      for (int64_t c = 0; c < width; ++c) to[c] = from[sources[c]];
    }
  }
}

}  // namespace

template <typename T>
void CooSum<T>::Forward(Matrix<const T> values, const std::vector<DenseAxis>& axes,
                        const Groups<Position>& groups, Matrix<T> output, const Threads& threads) {
  using V = Accumulator<T>;
  if (values.Bytes() == 0) return std::fill(output.data, output.Row(output.rows), T{});
  const auto finish = [&](int64_t first, int64_t rows, const V* sums) {
    Rows<T>::Finish(sums, 1, rows * output.width, output.Row(first));
  };
  if (output.width == values.width) {
    return ForEachRunOfSums(values, groups, threads, [&](int64_t first, Matrix<const V> sums) {
      finish(first, sums.rows, sums.data);
    });
  }
  const std::vector<int64_t> columns = TermsOfSums(axes);
  ForEachRunOfSums(values, groups, threads, [&](int64_t first, Matrix<const V> sums) {
    const Buffer<V> folded(sums.rows * output.width);
    Fold(sums, columns.data(), {folded.data(), sums.rows, output.width});
    finish(first, sums.rows, folded.data());
  });
}

template <typename T>
bool CooSum<T>::Backward(Matrix<const T> upstream, const std::vector<DenseAxis>& axes,
                         const int32_t* group_of, Matrix<T> gradient, const Threads& threads) {
  constexpr int64_t kBytesPerTask = 256 << 10;
  const std::vector<int64_t> sources = SumOfColumns(axes);
  const int64_t grain = CeilDiv(kBytesPerTask, gradient.RowBytes());
  return threads.RunAll(CeilDiv(gradient.rows, grain), [&](int64_t task) {
    const int64_t first = task * grain;
    const int64_t rows = std::min(grain, gradient.rows - first);
    const auto groups = static_cast<uint32_t>(std::min(upstream.rows, kMaxCount));
    const auto is_stray = [=](uint32_t group) { return group >= groups; };
    if (std::count_if(group_of + first, group_of + first + rows, is_stray) > 0) return false;
    Spread(upstream, group_of + first, sources.data(), {gradient.Row(first), rows, gradient.width});
    return true;
  });
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(CooSum);

}  // namespace tf_embeddingbag::cpu
