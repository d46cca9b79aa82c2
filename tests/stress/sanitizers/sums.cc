// What else is made of grouping: segments, sparse sums and the routed matmul.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cpu/group/coordinates.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/routed/routed.h"
#include "kernels/cpu/sums/coo_sum.h"
#include "tests/stress/sanitizers/harness.h"

namespace tf_embeddingbag::stress {
namespace {

using Integers = std::vector<int64_t>;

const RealThreads kThreads(3);
// More than one task of any pass over entries.
constexpr int64_t kEntries = 17000;

void CheckSegments() {
  const int64_t shape[] = {700, 50};
  Integers coordinates(2 * kEntries);
  for (int64_t i = 0; i < 2 * kEntries; ++i) coordinates[i] = Below(shape[i % 2]);
  const Matrix<const int64_t> entries{coordinates.data(), kEntries, 2};
  std::vector<int32_t> bags(kEntries);
  Expect(cpu::NumberBags(entries, shape, bags.data(), kThreads));
  Expect(!cpu::FirstColumnAscends(entries, kThreads));

  const cpu::Segments segments{Ids(bags.data()), kEntries, shape[0]};
  Integers splits(shape[0] + 1);
  Integers order(kEntries);
  Expect(!segments.WriteRowSplits(splits.data()));
  segments.WriteOrder(order.data(), kThreads);
  cpu::OrderByLastAxis(entries, Splits::Ragged(shape[0], splits.data()), order.data(), kThreads);
  const auto rank = [&](int64_t i) {
    return (entries.Row(order[i])[0] * shape[1] + entries.Row(order[i])[1]) * kEntries + order[i];
  };
  for (int64_t i = 1; i < kEntries; ++i) Expect(rank(i - 1) < rank(i));
  Expect(!cpu::IsInOrder(order.data(), kEntries, kThreads));

  std::vector<int32_t> sorted(kEntries);
  cpu::Reorder(reinterpret_cast<const char*>(bags.data()), 4, order.data(), kEntries,
               reinterpret_cast<char*>(sorted.data()), kThreads);
  const Integers column(sorted.begin(), sorted.end());
  Integers splits_again(column.back() + 2);
  Expect(cpu::FirstColumnAscends({column.data(), kEntries, 1}, kThreads));
  cpu::SplitByFirstColumn({column.data(), kEntries, 1}, column.back() + 1, splits_again.data(),
                          kThreads);
  Expect(std::equal(splits_again.begin(), splits_again.end(), splits.begin()));

  const cpu::SegmentBags<float> pooled(segments, Ids(bags.data()), nullptr, kThreads);
  for (int64_t i = 0; i < kEntries; ++i) Expect(pooled.bags().ids[i] == column[i]);
  coordinates.back() = shape[1];
  Expect(!cpu::NumberBags(entries, shape, bags.data(), kThreads));
}

// Groups by the first `kept` of two coordinates. A `stride` of 2^50 makes keys of several words.
template <typename T>
void CheckCooSum(int64_t size, int64_t kept, int64_t stride, bool sorted) {
  Integers coordinates(2 * size);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t place = sorted ? std::max<int64_t>(0, i - size / 2) / 3 : Below(2) * Below(size);
    coordinates[2 * i] = place / 40 * stride;
    coordinates[2 * i + 1] = place % 40 * stride;
  }
  const Coordinates entries{coordinates.data(), size, 2};
  const std::vector<uint64_t> largest = cpu::LargestCoordinates(entries, kThreads);
  std::vector<KeyAxis> keys(kept);
  for (int64_t axis = 0; axis < kept; ++axis) keys[axis] = {axis, largest[axis], axis};
  const auto groups = cpu::GroupByCoordinates(entries, keys, kThreads);
  Integers found(2 * groups.count, -1);
  std::vector<int32_t> group_of(size);
  cpu::WriteGroupCoordinates(entries, keys, groups, {found.data(), groups.count, 2}, kThreads);
  cpu::WriteGroupOfEntries(groups, group_of.data(), kThreads);
  for (int64_t i = 0; i < 2 * size; ++i) {
    Expect(found[2 * int64_t{group_of[i / 2]} + i % 2] == (i % 2 < kept ? coordinates[i] : 0));
  }
  for (int64_t i = 2; i < 2 * groups.count; i += 2) {
    Expect(found[i - 2] < found[i] || (found[i - 2] == found[i] && found[i - 1] < found[i + 1]));
  }

  const std::vector<DenseAxis> axes = {{2, Below(2) == 0}, {1 + Below(5), Below(2) == 0}};
  const int64_t inner = axes[1].summed ? 1 : axes[1].size;
  const Array<T> values(size, 2 * axes[1].size);
  Array<T> sums(groups.count, (axes[0].summed ? 1 : 2) * inner);
  Array<T> gradient = values;
  cpu::CooSum<T>::Forward(values.in(), axes, groups, sums.out(), kThreads);
  Expect(cpu::CooSum<T>::Backward(sums.in(), axes, group_of.data(), gradient.out(), kThreads));
  std::vector<double> expected(sums.data.size());
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t c = 0; c < values.width; ++c) {
      const int64_t sum = (axes[0].summed ? 0 : c / axes[1].size) * inner + c % inner;
      expected[group_of[i] * sums.width + sum] += values.At(i, c);
      Expect(gradient.At(i, c) == sums.At(group_of[i], sum));
    }
  }
  ExpectNear(sums.data, expected);
  group_of.back() = static_cast<int32_t>(groups.count);
  Expect(!cpu::CooSum<T>::Backward(sums.in(), axes, group_of.data(), gradient.out(), kThreads));
}

// Route 0 takes most rows, and the last route none.
template <typename T>
void CheckRouted(int64_t rows, int64_t in, int64_t out) {
  constexpr int64_t kRoutes = 4;
  Integers routes(rows);
  for (int64_t& route : routes) route = Below(2) * Below(kRoutes - 1);
  const Array<T> x(rows, in);
  const Array<T> weights(kRoutes, in * out);
  const Array<T> bias(kRoutes, out);
  const Array<T> upstream(rows, out);
  Array<T> found[] = {upstream, x, weights, bias};
  const auto routing = cpu::GroupPositions(Ids(routes.data()), rows, kRoutes, kThreads);
  cpu::Routed<T>::Forward(routing, x.in(), weights.in(), bias.in(), found[0].out(), kThreads);
  cpu::Routed<T>::InputGradient(routing, upstream.in(), weights.in(), found[1].out(), kThreads);
  cpu::Routed<T>::WeightsGradient(routing, upstream.in(), x.in(), found[2].out(), kThreads);
  cpu::Routed<T>::BiasGradient(routing, upstream.in(), found[3].out(), kThreads);

  std::vector<double> expected[4];
  for (int i = 0; i < 4; ++i) expected[i].resize(found[i].data.size());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t route = routes[row];
    for (int64_t o = 0; o < out; ++o) {
      expected[0][row * out + o] = bias.At(route, o);
      expected[3][route * out + o] += upstream.At(row, o);
      for (int64_t i = 0; i < in; ++i) {
        expected[0][row * out + o] += x.At(row, i) * weights.At(route, i * out + o);
        expected[1][row * in + i] += upstream.At(row, o) * weights.At(route, i * out + o);
        expected[2][(route * in + i) * out + o] += x.At(row, i) * upstream.At(row, o);
      }
    }
  }
  for (int i = 0; i < 4; ++i) ExpectNear(found[i].data, expected[i]);
}

}  // namespace

void CheckSums() {
  CheckSegments();
  for (const bool sorted : {false, true}) {
    CheckCooSum<float>(kEntries, 2, int64_t{1} << 50, sorted);
    CheckCooSum<float>(kEntries, sorted ? 0 : 1, 1, sorted);
  }
  ForEachElementType([](auto element) {
    using T = decltype(element);
    for (int64_t kept = 0; kept <= 2; ++kept) CheckCooSum<T>(300, kept, 1, Below(2) == 0);
    for (int i = 0; i < 8; ++i) CheckRouted<T>(1 + Below(20), 1 + Below(20), 1 + Below(40));
    CheckRouted<T>(2500, 3, 5);  // In pieces.
    CheckRouted<T>(9, 260, 3);   // In several tiles, each way.
    CheckRouted<T>(9, 3, 260);
  });
}

}  // namespace tf_embeddingbag::stress
