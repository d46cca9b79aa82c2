// The two folds of a scan: into a running sum of exponentials, and into the best k. Like the
// functions of loops.h, these are compiled for several instruction sets, and know no threads.

#ifndef KERNELS_CPU_SIMD_SCAN_H_
#define KERNELS_CPU_SIMD_SCAN_H_

#include <cstdint>

#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/best.h"

namespace tf_embeddingbag::cpu {

// The most vectors that one scan holds. With their scores and sums they stay in the L2 cache.
inline constexpr int64_t kMaxHeld = 128;

// For each held vector, sums over the streamed ones of p = exp(held · streamed + bias − shift).
template <typename V>
struct Exponentials {
  Vectors<V> held;
  Vectors<V> streamed;
  const V* biases = nullptr;
  const V* factors = nullptr;  // Null means all ones.

  V* shifts = nullptr;       // The highest exponent, which may be −∞.
  double* totals = nullptr;  // Σ p
  Matrix<V> sums;            // Σ p × factor × streamed, unless it has no data.

  void Compute() const;
};

template <typename T>
struct Scores {
  // Offers best[i] the rows [begin, end) that may be among the best of query first + i. A score has
  // the same bits in any such range, and beside any other queries of the search.
  static void Offer(const Search<T>& search, int64_t first, int64_t count, int64_t begin,
                    int64_t end, Best<Accumulator<T>>* best);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_SIMD_SCAN_H_
