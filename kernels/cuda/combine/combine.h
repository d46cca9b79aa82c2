// Combine: for each group, reduces the rows that it names, and writes one row. Both passes of a
// lookup, merged gradients and sparse sums all end here.

#ifndef KERNELS_CUDA_COMBINE_COMBINE_H_
#define KERNELS_CUDA_COMBINE_COMBINE_H_

#include <cstdint>
#include <vector>

#include "kernels/core/pooling.h"
#include "kernels/core/quantized.h"
#include "kernels/core/views.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/ranges.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {

enum class Reducer : uint8_t {
  kSum,
  kMax,
  kSumOfWinners,  // The gradient of kMax: an entry counts in the columns that it won.
};

template <typename T>
struct Destination {
  T* rows = nullptr;
  const int64_t* targets = nullptr;          // The row of each group. Null means its number.
  const Accumulator<T>* divisors = nullptr;  // Of each group's sum. A zero gives zeros.
  Accumulator<T>* unrounded = nullptr;       // If set, group g's sum goes to its row g instead.
  int32_t* argmax = nullptr;                 // Under kMax, if wanted.
};

template <typename T>
struct Combination {
  Matrix<const T> table;
  Ranges ranges;
  Ids ids;  // Each is a row or is left out: none is an error.
  Destination<Output<T>> to;
  const Accumulator<T>* weights = nullptr;
  Pooling pooling = {};  // Only its padding matters here.
  Reducer reducer = Reducer::kSum;
  RowLayout layout = {};  // If T is int8_t.
  // Under kSumOfWinners: an argmax shaped like the table, and what it calls each entry.
  const int32_t* winners = nullptr;
  const int32_t* positions = nullptr;
};

template <typename T>
struct Combine {
  static void Run(const std::vector<Combination<T>>& combinations, Device& device);
};

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_COMBINE_COMBINE_H_
