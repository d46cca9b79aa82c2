// Functions that Python calls through ctypes, because they must work outside any graph.

#include <string>

#include "kernels/cpu/simd/targets.h"

#define EB_EXPORT extern "C" __attribute__((visibility("default")))

// Separated by spaces, best first. The first call fixes the answer.
EB_EXPORT const char* EbAvailableSimdTargets() {
  static const std::string names = [] {
    std::string joined;
    for (const std::string& name : tf_embeddingbag::cpu::AvailableTargets()) joined += name + " ";
    return joined;
  }();
  return names.c_str();
}

EB_EXPORT const char* EbSimdTarget() { return tf_embeddingbag::cpu::TargetInUse(); }

EB_EXPORT void EbLimitSimdTarget(const char* name) { tf_embeddingbag::cpu::LimitTarget(name); }
