// Stochastic rounding to 16-bit floats. Rounding to nearest would lose every update that is smaller
// than half the gap between two values.

#ifndef KERNELS_CORE_ROUNDING_H_
#define KERNELS_CORE_ROUNDING_H_

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/core/host_device.h"

namespace tf_embeddingbag {

// The grid of a 16-bit type.
struct Precision {
  float epsilon;       // The gap above 1.
  float smallest_gap;  // For bfloat16, the smallest that is not flushed to zero.
};
inline constexpr Precision kFloat16Precision{0x1p-10F, 0x1p-24F};
inline constexpr Precision kBFloat16Precision{0x1p-7F, 0x1p-126F};

// Folds a value into a key. Noise is a function of (seed, step, row, column), and so does not
// depend on threads or on the order of the batch.
EB_HOST_DEVICE inline uint64_t MixInto(uint64_t key, int64_t value) {
  key = (key ^ static_cast<uint64_t>(value)) * 0x9E3779B97F4A7C15U;
  key = (key ^ (key >> 32)) * 0xD6E8FEB86659FD93U;
  return key ^ (key >> 32);
}

// A number in [0, 1). In 32-bit arithmetic, which vectorizes.
EB_HOST_DEVICE inline float Noise(uint32_t row_key, uint32_t column) {
  uint32_t bits = row_key + column * 0x9E3779B9U;
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
}

// One of the two neighbours of `value` on the grid, with odds that make the mean `value`.
EB_HOST_DEVICE inline float RoundStochastically(float value, float noise, Precision precision) {
  uint32_t exponent_bits = 0;
  float binade = 0;
  std::memcpy(&exponent_bits, &value, sizeof value);
  exponent_bits &= 0x7F800000U;
  std::memcpy(&binade, &exponent_bits, sizeof binade);
  // Capped, so that infinity and NaN pass through.
  float gap = (binade < 0x1p127F ? binade : 0x1p127F) * precision.epsilon;
  gap = gap > precision.smallest_gap ? gap : precision.smallest_gap;
  const float steps = value / gap;
  const float below = std::floor(steps);
  return (noise < steps - below ? below + 1 : below) * gap;
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_ROUNDING_H_
