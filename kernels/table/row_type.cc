#include "kernels/table/row_type.h"

#include <cmath>
#include <cstdint>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/table/keys.h"

namespace tf_embeddingbag::dynamic {
namespace {

template <typename T, typename ValueAt>
void WriteAs(int64_t count, const ValueAt& value_at, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(to)[i] = hwy::ConvertScalarTo<T>(static_cast<Accumulator<T>>(value_at(i)));
  }
}

template <typename ValueAt>
void WriteElements(Element element, int64_t count, const ValueAt& value_at, void* to) {
  if (element == Element::kFloat32) return WriteAs<float>(count, value_at, to);
  if (element == Element::kFloat64) return WriteAs<double>(count, value_at, to);
  if (element == Element::kFloat16) return WriteAs<cpu::Float16>(count, value_at, to);
  WriteAs<cpu::BFloat16>(count, value_at, to);
}

// In (0, 1).
double Uniform(uint64_t bits) { return (static_cast<uint32_t>(bits) + 0.5) * 0x1p-32; }

// By Box and Muller's transform.
double Normal(uint64_t bits) {
  return std::sqrt(-2 * std::log(Uniform(bits))) * std::cos(2 * M_PI * Uniform(bits >> 32));
}

// Within two standard deviations, as in Keras. The draws are few, so that stock ops can unroll
// them.
double TruncatedNormal(uint64_t bits) {
  constexpr int kDraws = 6;
  for (int draw = 0; draw < kDraws; ++draw, bits = Scramble(bits)) {
    if (const double value = Normal(bits); std::abs(value) <= 2) return value;
  }
  return 0;
}

}  // namespace

void RowType::Fill(double value, int64_t count, void* rows) const {
  WriteElements(element, count * width, [=](int64_t /*index*/) { return value; }, rows);
}

void FirstValues::Write(int64_t key, RowType type, void* row) const {
  const auto write = [&](const auto& value_at) {
    WriteElements(type.element, type.width, value_at, row);
  };
  if (distribution == Distribution::kConstant) {
    return write([&](int64_t column) { return parameters[parameters.size() > 1 ? column : 0]; });
  }
  const uint64_t start = Scramble(Scramble(seed) ^ key);
  const auto bits = [=](int64_t column) {
    return Scramble(start + (column + 1) * 0x9E3779B97F4A7C15U);
  };
  const double first = parameters[0];
  const double second = parameters[1];
  if (distribution == Distribution::kUniform) {
    write([=](int64_t column) { return first + (second - first) * Uniform(bits(column)); });
  } else {
    const auto draw = distribution == Distribution::kNormal ? Normal : TruncatedNormal;
    write([=](int64_t column) { return first + second * draw(bits(column)); });
  }
}

}  // namespace tf_embeddingbag::dynamic
