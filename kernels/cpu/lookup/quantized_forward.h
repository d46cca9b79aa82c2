// The forward pass over a quantized table.

#ifndef KERNELS_CPU_LOOKUP_QUANTIZED_FORWARD_H_
#define KERNELS_CPU_LOOKUP_QUANTIZED_FORWARD_H_

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/quantized.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// As Forward, for a table whose rows are bytes in `layout`. Returns false if an id is an error.
[[nodiscard]] bool QuantizedForward(const Lookup<int8_t>& lookup, RowLayout layout,
                                    Matrix<float> output, const Threads& threads);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_QUANTIZED_FORWARD_H_
