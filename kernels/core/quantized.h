// The layout of a quantized table's rows. It is a stored format: add versions, but change none.
//
// In version 1 a row is its codes, zeros up to a multiple of 4 bytes, and two little-endian floats,
// `scale` and `offset`. A code is a signed integer, and stands for scale × code + offset.

#ifndef KERNELS_CORE_QUANTIZED_H_
#define KERNELS_CORE_QUANTIZED_H_

#include <cstdint>
#include <cstring>

#include "kernels/core/host_device.h"

namespace tf_embeddingbag {

struct RowLayout {
  static constexpr int kVersion = 1;

  int bits = 8;  // Or 4.
  int64_t width = 0;

  // With 4 bits, byte j holds column j in its low half and column CodeBytes() + j in its high half,
  // so that a vector of bytes unpacks without a shuffle.
  EB_HOST_DEVICE int64_t CodeBytes() const { return bits == 8 ? width : (width + 1) / 2; }
  EB_HOST_DEVICE int64_t ScaleByte() const { return (CodeBytes() + 3) / 4 * 4; }
  EB_HOST_DEVICE int64_t OffsetByte() const { return ScaleByte() + 4; }
  int64_t RowBytes() const { return ScaleByte() + 8; }
};

EB_HOST_DEVICE inline float FloatAt(const int8_t* bytes) {
  float value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_QUANTIZED_H_
