// The SIMD loop over quantized rows.

#ifndef KERNELS_CPU_SIMD_QUANTIZED_H_
#define KERNELS_CPU_SIMD_QUANTIZED_H_

#include <cstdint>

#include "kernels/core/quantized.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {

// As Reduce::Sum, for rows in `layout`. The destination has no targets.
void SumQuantized(const Worklist<int8_t>& list, RowLayout layout,
                  const Destination<float>& destination);

// As Reduce::SumInPlace, likewise.
bool SumQuantizedInPlace(const Lookup<int8_t>& lookup, const Task& task, RowLayout layout,
                         const Destination<float>& destination);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SIMD_QUANTIZED_H_
