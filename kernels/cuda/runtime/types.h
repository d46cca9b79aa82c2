// The element types of tables. int8_t stands for quantized rows.

#ifndef KERNELS_CUDA_RUNTIME_TYPES_H_
#define KERNELS_CUDA_RUNTIME_TYPES_H_

#include <cstdint>
#include <type_traits>

namespace tf_embeddingbag::cuda {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// The type of the rows that pooling a table of T gives.
template <typename T>
using Output = std::conditional_t<std::is_same_v<T, int8_t>, float, T>;

}  // namespace tf_embeddingbag::cuda

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a template.
#define EB_INSTANTIATE_FOR_CUDA_TYPES(Template) \
  template struct Template<float>;              \
  template struct Template<double>;             \
  template struct Template<Float16>;            \
  template struct Template<BFloat16>
// NOLINTEND(bugprone-macro-parentheses)

#endif  // KERNELS_CUDA_RUNTIME_TYPES_H_
