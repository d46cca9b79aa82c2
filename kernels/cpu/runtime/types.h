// The element types of tables.

#ifndef KERNELS_CPU_RUNTIME_TYPES_H_
#define KERNELS_CPU_RUNTIME_TYPES_H_

#include "hwy/base.h"

namespace tf_embeddingbag::cpu {

using Float16 = hwy::float16_t;
using BFloat16 = hwy::bfloat16_t;

}  // namespace tf_embeddingbag::cpu

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a template.
#define EB_INSTANTIATE_FOR_ELEMENT_TYPES(Template) \
  template struct Template<float>;                 \
  template struct Template<double>;                \
  template struct Template<Float16>;               \
  template struct Template<BFloat16>
// NOLINTEND(bugprone-macro-parentheses)

#endif  // KERNELS_CPU_RUNTIME_TYPES_H_
