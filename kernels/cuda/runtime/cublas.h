// The few functions of cuBLAS that we call. It is loaded on first use, so that the library needs it
// neither to build nor to load. A test holds these declarations against cuBLAS's own header.

#ifndef KERNELS_CUDA_RUNTIME_CUBLAS_H_
#define KERNELS_CUDA_RUNTIME_CUBLAS_H_

#include <cstddef>
#include <cstdint>

namespace tf_embeddingbag::cuda {

struct Cublas {
  // Handles and streams are pointers, and enumerations are ints.
  static constexpr int kPlain = 0;
  static constexpr int kTransposed = 1;
  static constexpr int kComputeInFloat = 68;
  static constexpr int kComputeInDouble = 70;
  static constexpr int kDefaultAlgorithm = -1;
  static constexpr int kNoReducedPrecision = 16;

  // Throws DeviceError if the library is missing.
  static const Cublas& Load();

  int (*create)(void** handle);
  int (*set_math_mode)(void* handle, int mode);
  int (*set_stream)(void* handle, void* stream);
  int (*set_workspace)(void* handle, void* workspace, size_t bytes);
  int (*gemm)(void* handle, int a_form, int b_form, int64_t m, int64_t n, int64_t k,
              const void* alpha, const void* a, int a_type, int64_t a_stride, const void* b,
              int b_type, int64_t b_stride, const void* beta, void* c, int c_type, int64_t c_stride,
              int compute_type, int algorithm);
  const char* (*describe)(int status);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_CUBLAS_H_
