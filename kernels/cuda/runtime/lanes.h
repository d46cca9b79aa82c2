// Loads and stores the few neighbouring columns that one thread works on.

#ifndef KERNELS_CUDA_RUNTIME_LANES_H_
#define KERNELS_CUDA_RUNTIME_LANES_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/core/quantized.h"
#include "kernels/core/views.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {

// The widest load that a thread has.
inline constexpr int kLoadBytes = 16;

template <typename T, int kLanes>
struct alignas(sizeof(T) * kLanes < kLoadBytes ? sizeof(T) * kLanes : kLoadBytes) Lanes {
  T at[kLanes];
};

template <typename... Pointers>
bool AreAligned(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % kLoadBytes == 0;
}

// The address must be aligned for all lanes at once.
template <int kLanes, typename T>
EB_HOST_DEVICE Lanes<T, kLanes> Load(const T* from) {
  return *reinterpret_cast<const Lanes<T, kLanes>*>(from);
}

template <typename T, int kLanes>
EB_HOST_DEVICE void Store(const Lanes<T, kLanes>& lanes, T* to) {
#ifdef __CUDA_ARCH__
  // nvcc would split the assignment below into a store for each lane.
  if constexpr (sizeof lanes % kLoadBytes == 0) {
    uint4 words[sizeof lanes / kLoadBytes];
    memcpy(words, &lanes, sizeof lanes);
    auto* next = reinterpret_cast<uint4*>(to);
    for (const uint4 word : words) __stwb(next++, word);
    return;
  }
#endif
  *reinterpret_cast<Lanes<T, kLanes>*>(to) = lanes;
}

template <typename T>
EB_HOST_DEVICE Accumulator<T> Widen(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__half_raw{value.bits});
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __bfloat162float(__nv_bfloat16_raw{value.bits});
  } else {
    return value;
  }
}

// Rounds to nearest.
template <typename T>
EB_HOST_DEVICE T Narrow(Accumulator<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {static_cast<__half_raw>(__float2half_rn(value)).x};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(value)).x};
  } else {
    return value;
  }
}

// Reads kLanes columns of a table's rows at a time. A Chunk is as it lies in memory, so that a
// thread can have several loads under way in few registers.
template <typename T, int kLanes>
struct RowReader {
  using Chunk = Lanes<T, kLanes>;

  // Whether every row can be read in this way.
  static bool Suits(Matrix<const T> table, RowLayout /*layout*/) {
    return table.width % kLanes == 0 && AreAligned(table.data);
  }

  RowReader(Matrix<const T> table, RowLayout /*layout*/) : table(table) {}

  EB_HOST_DEVICE int64_t width() const { return table.width; }
  EB_HOST_DEVICE Chunk Read(int64_t row, int64_t column) const {
    return Load<kLanes>(table.Row(row) + column);
  }
  EB_HOST_DEVICE static Accumulator<T> Value(const Chunk& chunk, int lane) {
    return Widen(chunk.at[lane]);
  }

  Matrix<const T> table;
};

template <int kLanes>
struct RowReader<int8_t, kLanes> {
  struct Chunk {
    Lanes<int8_t, kLanes> bytes;
    int low_bit;
    int bits;
    float scale;
    float offset;
  };

  static bool Suits(Matrix<const int8_t> table, RowLayout layout) {
    return layout.width % (kLanes * 8 / layout.bits) == 0 && AreAligned(table.data);
  }

  RowReader(Matrix<const int8_t> table, RowLayout layout) : table(table), layout(layout) {}

  EB_HOST_DEVICE int64_t width() const { return layout.width; }

  EB_HOST_DEVICE Chunk Read(int64_t row, int64_t column) const {
    const int8_t* bytes = table.Row(row);
    const bool is_high = column >= layout.CodeBytes();
    return {Load<kLanes>(bytes + column - (is_high ? layout.CodeBytes() : 0)), is_high ? 4 : 0,
            layout.bits, ReadFloat(bytes + layout.ScaleByte()),
            ReadFloat(bytes + layout.OffsetByte())};
  }

  EB_HOST_DEVICE static float Value(const Chunk& chunk, int lane) {
    // Up to the top and down again, which extends the sign.
    const auto byte = static_cast<uint32_t>(static_cast<uint8_t>(chunk.bytes.at[lane]));
    const auto top = static_cast<int32_t>(byte << (32 - chunk.bits - chunk.low_bit));
    return chunk.scale * static_cast<float>(top >> (32 - chunk.bits)) + chunk.offset;
  }

  // A table that is read one column at a time may begin at any byte.
  EB_HOST_DEVICE static float ReadFloat(const int8_t* bytes) {
    return kLanes > 1 ? *reinterpret_cast<const float*>(bytes) : FloatAt(bytes);
  }

  Matrix<const int8_t> table;
  RowLayout layout;
};

// The most columns that a thread takes at once. Quantized rows are aligned to only 4 bytes.
template <typename T>
inline constexpr int kMaxLanes = std::is_same_v<T, int8_t> ? 4 : kLoadBytes / sizeof(T);

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_LANES_H_
