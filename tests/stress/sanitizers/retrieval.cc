// The two scans.

#include "kernels/core/retrieval.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/core/quantized.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/best.h"
#include "kernels/cpu/retrieval/log_sum_exp.h"
#include "kernels/cpu/retrieval/top_rows.h"
#include "tests/stress/sanitizers/harness.h"

namespace tf_embeddingbag::stress {
namespace {

const RealThreads kThreads(3);

template <typename A, typename B>
double Dot(const Array<A>& first, int64_t i, const Array<B>& second, int64_t j) {
  double sum = 0;
  for (int64_t c = 0; c < first.width; ++c) sum += first.At(i, c) * second.At(j, c);
  return sum;
}

// `stored` holds the values of `rows`. Query i excludes row i, and no query gets row 1.
template <typename T, typename Value>
void CheckSearch(int64_t batch, const Array<Value>& rows, Matrix<const T> stored, int bits) {
  using V = Accumulator<T>;
  const Array<V> queries(batch, rows.width);
  std::vector<int64_t> excluded(batch);
  std::iota(excluded.begin(), excluded.end(), 0);
  const int64_t hidden = 1;
  Search<T> search{queries.in(), stored, bits};
  search.k = 1 + Below(9);
  search.exclusions = Splits::Uniform(batch, 1);
  search.excluded = excluded.data();
  search.hidden = {&hidden, 1, 1};
  std::vector<V> scores(batch * search.k);
  std::vector<int64_t> ids(batch * search.k);
  cpu::TopRows<T>::Find(search, scores.data(), ids.data(), kThreads);

  for (int64_t i = 0; i < batch; ++i) {
    std::vector<cpu::Hit<double>> all(search.k, {-std::numeric_limits<double>::infinity(), -1});
    for (int64_t j = 0; j < rows.rows; ++j) {
      if (j != i && j != hidden) all.push_back({Dot(queries, i, rows, j), j});
    }
    std::partial_sort(all.begin(), all.begin() + search.k, all.end());
    for (int64_t j = 0; j < search.k; ++j) {
      Expect(scores[i * search.k + j] == all[j].score && ids[i * search.k + j] == all[j].id);
    }
  }
}

template <typename T>
void CheckFloatSearch(int64_t batch, int64_t count, int64_t width) {
  const Array<T> rows(count, width);
  CheckSearch(batch, rows, rows.in(), 0);
}

// With a scale of 1 and no offset, the codes are the values.
void CheckQuantizedSearch(int64_t batch, int64_t count, RowLayout layout) {
  const Array<float> rows(count, layout.width);
  std::vector<int8_t> packed(count * layout.RowBytes());
  const float scale = 1;
  for (int64_t row = 0; row < count; ++row) {
    auto* bytes = reinterpret_cast<uint8_t*>(&packed[row * layout.RowBytes()]);
    std::memcpy(bytes + layout.ScaleByte(), &scale, sizeof(scale));
    for (int64_t c = 0; c < layout.width; ++c) {
      const int code = static_cast<int>(rows.At(row, c)) & ((1 << layout.bits) - 1);
      bytes[c % layout.CodeBytes()] |= code << (c / layout.CodeBytes() * 4);
    }
  }
  CheckSearch<int8_t>(batch, rows, {packed.data(), count, layout.RowBytes()}, layout.bits);
}

// The target of query i is row i. There are at least two rows.
template <typename V>
void CheckSoftmax(int64_t batch, int64_t count, int64_t width) {
  const Array<V> queries(batch, width);
  const Array<V> rows(count, width);
  const Array<V> biases(count, 1);
  const Array<V> upstream(batch, 1);
  std::vector<int64_t> ids(std::max(batch, count));
  std::iota(ids.begin(), ids.end(), 0);
  const Softmax<V> softmax{{queries.in(), ids.data()}, {rows.in(), ids.data()}, biases.data.data()};
  Array<V> found[] = {upstream, queries, rows};
  V* results = found[0].data.data();
  cpu::LogSumExp<V>::Forward(softmax, results, found[1].out(), kThreads);
  cpu::LogSumExp<V>::RowsGradient(softmax, results, upstream.data.data(), found[2].out(), kThreads);

  std::vector<double> expected[3];
  for (int i = 0; i < 3; ++i) expected[i].resize(found[i].data.size());
  for (int64_t i = 0; i < batch; ++i) {
    std::vector<double> odds(count);
    for (int64_t j = 0; j < count; ++j) odds[j] = Dot(queries, i, rows, j) + biases.At(j, 0);
    if (i < count) odds[i] = -std::numeric_limits<double>::infinity();
    const double shift = *std::max_element(odds.begin(), odds.end());
    for (double& own : odds) own = std::exp(own - shift);
    const double total = std::accumulate(odds.begin(), odds.end(), 0.0);
    expected[0][i] = shift + std::log(total);
    for (int64_t j = 0; j < count * width; ++j) {
      const double share = odds[j / width] / total;
      expected[1][i * width + j % width] += share * rows.data[j];
      expected[2][j] += share * upstream.At(i, 0) * queries.At(i, j % width);
    }
  }
  for (int i = 0; i < 3; ++i) ExpectNear(found[i].data, expected[i], 16);
}

}  // namespace

void CheckRetrieval() {
  ForEachElementType([](auto element) {
    using T = decltype(element);
    for (int i = 0; i < 6; ++i) CheckFloatSearch<T>(1 + Below(16), Below(60), 1 + Below(40));
    CheckFloatSearch<T>(9, 5, 260);  // In several parts.
  });
  CheckFloatSearch<float>(130, 50, 2);  // In several blocks, and then in several ranges.
  for (const int64_t batch : {1, 9}) CheckFloatSearch<float>(batch, 4200, 2);
  for (int i = 0; i < 12; ++i) {
    CheckQuantizedSearch(1 + Below(16), Below(40), {i % 2 == 0 ? 8 : 4, 1 + Below(70)});
  }
  for (int i = 0; i < 4; ++i) CheckSoftmax<float>(1 + Below(40), 2 + Below(60), 1 + Below(20));
  CheckSoftmax<double>(130, 3, 2);
  CheckSoftmax<float>(3, 5, 260);
  CheckSoftmax<float>(2, 2100, 2);  // In pieces, each way.
  CheckSoftmax<float>(2100, 2, 2);
}

}  // namespace tf_embeddingbag::stress
