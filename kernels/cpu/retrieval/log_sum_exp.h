// The denominator of a softmax over rows, and its gradients, without a matrix of all the scores.
//
// The forward pass holds queries and streams rows. The backward pass is the same scan with the
// roles swapped, so in both a task owns what it adds up.

#ifndef KERNELS_CPU_RETRIEVAL_LOG_SUM_EXP_H_
#define KERNELS_CPU_RETRIEVAL_LOG_SUM_EXP_H_

#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// V is float or double. The width is at least 1.
template <typename V>
struct LogSumExp {
  // Writes a result for each query: −∞ if no row counts. Unless it has no data, `means` gets the
  // mean of the rows under the softmax, which is the result's gradient for the query.
  static void Forward(const Softmax<V>& softmax, V* results, Matrix<V> means,
                      const Threads& threads);

  static void QueriesGradient(Matrix<const V> means, const V* upstream, Matrix<V> gradient);

  static void RowsGradient(const Softmax<V>& softmax, const V* results, const V* upstream,
                           Matrix<V> gradient, const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RETRIEVAL_LOG_SUM_EXP_H_
