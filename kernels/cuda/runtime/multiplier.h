// Products of row-major matrices, by cuBLAS. They are added up in float or double, never in TF32.

#ifndef KERNELS_CUDA_RUNTIME_MULTIPLIER_H_
#define KERNELS_CUDA_RUNTIME_MULTIPLIER_H_

#include <library_types.h>

#include <cstdint>
#include <mutex>
#include <type_traits>

#include "kernels/core/views.h"
#include "kernels/cuda/runtime/cublas.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {

template <typename T>
struct Factor {
  Matrix<const T> matrix;
  bool transposed = false;
};

// Holds the current GPU's cuBLAS handle for as long as it lives.
class Multiplier {
 public:
  explicit Multiplier(Device& device);

  // Result is T or its accumulator. No size is zero.
  template <typename T, typename Result>
  void Multiply(Factor<T> left, Factor<T> right, Matrix<Result> result) const {
    const Accumulator<T> one = 1;
    const Accumulator<T> zero = 0;
    const auto form = [](auto factor) {
      return factor.transposed ? Cublas::kTransposed : Cublas::kPlain;
    };
    // cuBLAS reads by columns, so it sees each matrix transposed, and (AB)ᵀ is BᵀAᵀ.
    Check(cublas_.gemm(
        handle_, form(right), form(left), result.width, result.rows,
        left.transposed ? left.matrix.rows : left.matrix.width, &one, right.matrix.data,
        TypeOf<T>(), right.matrix.width, left.matrix.data, TypeOf<T>(), left.matrix.width, &zero,
        result.data, TypeOf<Result>(), result.width,
        std::is_same_v<T, double> ? Cublas::kComputeInDouble : Cublas::kComputeInFloat,
        Cublas::kDefaultAlgorithm));
  }

 private:
  template <typename T>
  static constexpr cudaDataType TypeOf() {
    if (std::is_same_v<T, Float16>) return CUDA_R_16F;
    if (std::is_same_v<T, BFloat16>) return CUDA_R_16BF;
    return std::is_same_v<T, double> ? CUDA_R_64F : CUDA_R_32F;
  }

  void Check(int status) const;

  const Cublas& cublas_;
  std::unique_lock<std::mutex> lock_;
  void* handle_ = nullptr;
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_MULTIPLIER_H_
