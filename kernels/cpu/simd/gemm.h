// Matrix products over rows that lie anywhere in their matrices. Like the functions of loops.h,
// these are compiled for several instruction sets, and know nothing of routes or threads.
//
// A library's GEMM needs its rows gathered before and scattered after, and waits for memory in
// both. These fetch the next rows while they multiply, and take 16-bit types as they are.

#ifndef KERNELS_CPU_SIMD_GEMM_H_
#define KERNELS_CPU_SIMD_GEMM_H_

#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {

// Some rows of a batch.
struct Selection {
  const Position* rows = nullptr;
  int64_t size = 0;

  int64_t operator[](int64_t index) const { return rows[index].position; }
};

// output[row] = input[row] × matrix + bias.
template <typename T>
struct Product {
  Matrix<const T> input;
  Matrix<const T> matrix;
  bool transposed = false;  // If so, by the transpose of `matrix`.
  const T* bias = nullptr;
  Matrix<T> output;
};

// The sum over rows of the outer product of left[row] and right[row]: a matrix of left.width rows
// and right.width columns.
template <typename T>
struct OuterProducts {
  Matrix<const T> left;
  Matrix<const T> right;
  Destination<T> destination;
};

template <typename T>
struct Gemm {
  // A call works on a tile of the matrix of at most this size, which stays in the L2 cache.
  static constexpr int64_t kTileRows = 256;
  static constexpr int64_t kTileColumns = 1024 / sizeof(Accumulator<T>);

  // Writes a tile's width of the selected output rows, from `first_column` on.
  static void Multiply(const Product<T>& product, Selection rows, int64_t first_column);

  // Writes the tile that starts at (first_row, first_column). At least one row is selected.
  static void Sum(const OuterProducts<T>& products, Selection rows, int64_t first_row,
                  int64_t first_column);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SIMD_GEMM_H_
