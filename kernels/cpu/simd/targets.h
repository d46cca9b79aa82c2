// The instruction sets ("targets") that the SIMD loops can run on.

#ifndef KERNELS_CPU_SIMD_TARGETS_H_
#define KERNELS_CPU_SIMD_TARGETS_H_

#include <string>
#include <string_view>
#include <vector>

namespace tf_embeddingbag::cpu {

// The targets that were compiled and that this CPU has, best first.
std::vector<std::string> AvailableTargets();

// The target that the loops run on.
const char* TargetInUse();

// Rules out the targets that are better than the named one. Call it before any kernel runs.
void LimitTarget(std::string_view name);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SIMD_TARGETS_H_
