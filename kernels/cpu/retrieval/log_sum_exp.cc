#include "kernels/cpu/retrieval/log_sum_exp.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/scan.h"

namespace tf_embeddingbag::cpu {
namespace {

// Where there are few blocks to hold, the stream is cut into pieces: about enough to keep a large
// machine busy, if each is long enough to be worth packing its block.
constexpr int64_t kTasks = 64;
constexpr int64_t kMinPieceRows = 1024;

template <typename V>
constexpr V kNothing = -std::numeric_limits<V>::infinity();

// The part of a sum that one piece gave, under a shift of `to` in place of its own.
template <typename V>
double Share(V own, double to) {
  return own == kNothing<V> ? 0 : std::exp(own - to);
}

// Computes `whole`, which has no shifts or totals. For each held vector, finish(index, shift,
// total) returns the factor by which to scale its sum.
template <typename V, typename Finish>
void SumInPieces(const Exponentials<V>& whole, const Threads& threads, const Finish& finish) {
  const int64_t held = whole.held.values.rows;
  const int64_t streamed = whole.streamed.values.rows;
  const int64_t width = whole.sums.data ? whole.sums.width : 0;
  const int64_t blocks = CeilDiv(held, kMaxHeld);
  if (blocks == 0) return;
  const int64_t pieces = std::clamp(streamed / kMinPieceRows, int64_t{1}, CeilDiv(kTasks, blocks));
  const Buffer<V> shifts(pieces * held);
  const Buffer<double> totals(pieces * held);
  const Buffer<V> later_sums((pieces - 1) * held * width);
  const auto sum_of = [&](int64_t piece, int64_t i) {
    return (piece == 0 ? whole.sums.data : later_sums.data() + (piece - 1) * held * width) +
           i * width;
  };

  const auto join = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      V shift = kNothing<V>;
      double total = 0;
      for (int64_t p = 0; p < pieces; ++p) shift = std::max(shift, shifts[p * held + i]);
      for (int64_t p = 0; p < pieces; ++p) {
        total += totals[p * held + i] * Share(shifts[p * held + i], shift);
      }
      const double factor = finish(i, shift, total);
      for (int64_t p = 0; p < pieces; ++p) {
        const auto scale = static_cast<V>(factor * Share(shifts[p * held + i], shift));
        const V* own = sum_of(p, i);
        V* sum = sum_of(0, i);
        for (int64_t c = 0; c < width; ++c) sum[c] = (p == 0 ? 0 : sum[c]) + scale * own[c];
      }
    }
  };

  threads.Run(blocks * pieces, [&](int64_t task) {
    const int64_t piece = task / blocks;
    const int64_t begin = task % blocks * kMaxHeld;
    const int64_t end = std::min(begin + kMaxHeld, held);
    const int64_t first = streamed * piece / pieces;
    Exponentials<V>{whole.held.Range(begin, end),
                    whole.streamed.Range(first, streamed * (piece + 1) / pieces),
                    whole.biases + first,
                    whole.factors ? whole.factors + first : nullptr,
                    shifts.data() + piece * held + begin,
                    totals.data() + piece * held + begin,
                    {width > 0 ? sum_of(piece, begin) : nullptr, end - begin, width}}
        .Compute();
    if (pieces == 1) join(begin, end);  // While the sums are in cache.
  });
  if (pieces > 1) threads.RunRanges(held, kMaxHeld, join);
}

}  // namespace

template <typename V>
void LogSumExp<V>::Forward(const Softmax<V>& softmax, V* results, Matrix<V> means,
                           const Threads& threads) {
  Exponentials<V> job{softmax.queries, softmax.rows, softmax.biases};
  job.sums = means;
  SumInPieces(job, threads, [&](int64_t query, V shift, double total) {
    results[query] = static_cast<V>(shift + std::log(total));
    return total == 0 ? 0 : 1 / total;
  });
}

template <typename V>
void LogSumExp<V>::QueriesGradient(Matrix<const V> means, const V* upstream, Matrix<V> gradient) {
  for (int64_t i = 0; i < means.rows; ++i) {
    for (int64_t c = 0; c < means.width; ++c) gradient.Row(i)[c] = upstream[i] * means.Row(i)[c];
  }
}

template <typename V>
void LogSumExp<V>::RowsGradient(const Softmax<V>& softmax, const V* results, const V* upstream,
                                Matrix<V> gradient, const Threads& threads) {
  // A pair's probability is exp(score − the query's result) × exp(the row's bias).
  const int64_t queries = softmax.queries.values.rows;
  const Buffer<V> biases(queries);
  for (int64_t i = 0; i < queries; ++i) {
    biases[i] = results[i] == kNothing<V> ? kNothing<V> : -results[i];
  }
  Exponentials<V> job{softmax.rows, softmax.queries, biases.data(), upstream};
  job.sums = gradient;
  SumInPieces(job, threads, [&](int64_t row, V shift, double /*total*/) {
    return std::exp(static_cast<double>(shift) + softmax.biases[row]);
  });
}

template struct LogSumExp<float>;
template struct LogSumExp<double>;

}  // namespace tf_embeddingbag::cpu
