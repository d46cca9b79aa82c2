// Precompiled, and put before every file. Parsing these is much of the time of a build.

#ifndef TESTS_STRESS_SANITIZERS_PRELUDE_H_
#define TESTS_STRESS_SANITIZERS_PRELUDE_H_

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <variant>
#include <vector>

#include "kernels/cpu/runtime/types.h"

#ifdef EB_ONLY_FLOAT
#undef EB_INSTANTIATE_FOR_ELEMENT_TYPES
#define EB_INSTANTIATE_FOR_ELEMENT_TYPES(Template) template struct Template<float>
#endif

#endif  // TESTS_STRESS_SANITIZERS_PRELUDE_H_
