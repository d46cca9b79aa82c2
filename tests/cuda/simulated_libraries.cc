// Stand-ins on the host for the little that kernels/cuda uses of the CUDA runtime, CUB and cuBLAS.
// They keep to what NVIDIA documents, and spoil what it leaves undefined.

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cuda/runtime/cub.h"
#include "kernels/cuda/runtime/cublas.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {
namespace {

constexpr int kInvalidValue = 7;
constexpr int kNotSupported = 15;

// A matrix that is stored by columns.
template <typename T>
struct Operand {
  bool Fits(int64_t rows, int64_t columns) const {
    return stride >= std::max<int64_t>(1, form == Cublas::kPlain ? rows : columns);
  }
  Accumulator<T> At(int64_t row, int64_t column) const {
    const int64_t offset = form == Cublas::kPlain ? column * stride + row : row * stride + column;
    return Widen(static_cast<const T*>(data)[offset]);
  }

  const void* data;
  int form;
  int64_t stride;
};

int Gemm(void* /*handle*/, int a_form, int b_form, int64_t m, int64_t n, int64_t k,
         const void* alpha, const void* a_data, int a_type, int64_t a_stride, const void* b_data,
         int b_type, int64_t b_stride, const void* beta, void* c, int c_type, int64_t c_stride,
         int compute_type, int /*algorithm*/) {
  const bool is_double = a_type == CUDA_R_64F;
  if (a_type != b_type || (c_type != a_type && (is_double || c_type != CUDA_R_32F)) ||
      compute_type != (is_double ? Cublas::kComputeInDouble : Cublas::kComputeInFloat)) {
    return kNotSupported;
  }
  const auto run = [&](auto element) {
    using T = decltype(element);
    using V = Accumulator<T>;
    const Operand<T> a{a_data, a_form, a_stride};
    const Operand<T> b{b_data, b_form, b_stride};
    if (!a.Fits(m, k) || !b.Fits(k, n) || c_stride < m) return kInvalidValue;
    if (*static_cast<const V*>(alpha) != 1 || *static_cast<const V*>(beta) != 0)
      return kNotSupported;
    for (int64_t column = 0; column < n; ++column) {
      for (int64_t row = 0; row < m; ++row) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) sum += double{a.At(row, i)} * b.At(i, column);
        if (c_type == a_type) {
          static_cast<T*>(c)[column * c_stride + row] = Narrow<T>(sum);
        } else {
          static_cast<V*>(c)[column * c_stride + row] = sum;
        }
      }
    }
    return 0;
  };
  if (a_type == CUDA_R_16F) return run(Float16{});
  if (a_type == CUDA_R_16BF) return run(BFloat16{});
  return is_double ? run(double{}) : run(float{});
}

}  // namespace

const Cublas& Cublas::Load() {
  static const Cublas cublas{
      [](void** /*handle*/) { return 0; },
      [](void* /*handle*/, int /*mode*/) { return 0; },
      [](void* /*handle*/, void* /*stream*/) { return 0; },
      [](void* /*handle*/, void* workspace, size_t /*bytes*/) {
        return reinterpret_cast<uintptr_t>(workspace) % 256 == 0 ? 0 : kInvalidValue;
      },
      Gemm,
      [](int status) { return status == kInvalidValue ? "invalid value" : "not supported"; }};
  return cublas;
}

Pairs SortPairs(Pairs pairs, int64_t size, int bits, Device& device) {
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t first, int64_t second) {
    return (pairs.keys[first] & mask) < (pairs.keys[second] & mask);
  });
  const Pairs sorted{device.Scratch<int64_t>(size), device.Scratch<int32_t>(size)};
  for (int64_t i = 0; i < size; ++i) {
    sorted.keys[i] = pairs.keys[order[i]];
    sorted.positions[i] = pairs.positions[order[i]];
  }
  std::fill_n(pairs.keys, size, INT64_MIN);
  std::fill_n(pairs.positions, size, INT32_MIN);
  return sorted;
}

void AddUpInPlace(int32_t* values, int64_t size, Device& /*device*/) {
  std::partial_sum(values, values + size, values);
}

}  // namespace tf_embeddingbag::cuda

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  *devPtr = std::malloc(size);
  return *devPtr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* devPtr) {
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
  std::memcpy(dst, src, count);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t /*stream*/) {
  std::memset(devPtr, value, count);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t /*error*/) { return "out of memory"; }
