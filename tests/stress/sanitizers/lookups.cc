// Both passes of a lookup in each of their strategies, and the updates that follow them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <set>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/lookup/forward.h"
#include "kernels/cpu/lookup/quantized_forward.h"
#include "kernels/cpu/lookup/scattered_backward.h"
#include "kernels/cpu/lookup/tiled_forward.h"
#include "kernels/cpu/runtime/balance.h"
#include "kernels/cpu/update/bag_update.h"
#include "kernels/cpu/update/penalty.h"
#include "kernels/cpu/update/sparse_update.h"
#include "tests/stress/sanitizers/harness.h"

namespace tf_embeddingbag::stress {
namespace {

const RealThreads kThreads(3);
constexpr int64_t kHotRow = 1;

struct Batch {
  // With `longest` above a task's size, both the first bag and the hot row are cut into pieces.
  Batch(int64_t rows, int64_t bags, int64_t longest, const Pooling& pooling) : pooling(pooling) {
    for (int64_t bag = 0; bag < bags; ++bag)
      splits.push_back(splits.back() + (bag ? Below(9) : longest));
    ids = std::vector<int64_t>(splits.back());
    for (int64_t& id : ids) id = Below(10) < 6 ? kHotRow : Below(rows);
    for (int64_t& id : ids) id = pooling.padded && Below(9) == 0 ? pooling.padding_index : id;
    narrow_ids.assign(ids.begin(), ids.end());
    for (size_t i = 0; i < ids.size(); ++i) doubles.push_back(weighted ? 1 + Below(2) : 1);
    floats.assign(doubles.begin(), doubles.end());
  }

  int64_t bags() const { return static_cast<int64_t>(splits.size()) - 1; }

  // For ExpectNear. Without clipping or division the terms are whole, and add up exactly.
  double Terms() const { return pooling.Clips() || pooling.Divides() ? 4 + splits[1] / 10.0 : 0; }

  template <typename T>
  Lookup<T> In(const Array<T>& table) const {
    Bags<Accumulator<T>> view{Splits::Ragged(bags(), splits.data()),
                              narrow ? Ids(narrow_ids.data()) : Ids(ids.data())};
    if constexpr (sizeof(T) == 8) {
      view.weights = weighted ? doubles.data() : nullptr;
    } else {
      view.weights = weighted ? floats.data() : nullptr;
    }
    return {table.in(), view, pooling};
  }

  Pooling pooling;
  bool narrow = Below(2);
  bool weighted = Below(2);
  std::vector<int64_t> splits = {0};
  std::vector<int64_t> ids;
  std::vector<int32_t> narrow_ids;
  std::vector<double> doubles;
  std::vector<float> floats;
};

template <typename T>
Array<double> Widened(const Array<T>& array) {
  Array<double> wide(0, array.width);
  wide.rows = array.rows;
  for (const T value : array.data) wide.data.push_back(Widen(value));
  return wide;
}

// The results of a lookup, one element at a time.
struct Reference {
  Reference(const Batch& batch, const Array<double>& table, const Array<double>& upstream)
      : output(upstream.data.size()), table_gradient(table.data.size()), dots(batch.ids.size()) {
    const int64_t width = table.width;
    std::vector<double> clip(table.rows);
    for (int64_t row = 0; row < table.rows; ++row) {
      clip[row] =
          std::min(1.0, batch.pooling.max_norm / std::sqrt(Dot(table, row, table.in().Row(row))));
    }
    for (int64_t bag = 0; bag < batch.bags(); ++bag) AddBag(batch, bag, table, clip, upstream);
    for (int64_t row = 0; row < table.rows; ++row) {
      if (clip[row] == 1) continue;
      double* gradient = &table_gradient[row * width];
      const double along = Dot(table, row, gradient) / Dot(table, row, table.in().Row(row));
      for (int c = 0; c < width; ++c)
        gradient[c] = clip[row] * (gradient[c] - along * table.At(row, c));
    }
  }

  static double Dot(const Array<double>& table, int64_t row, const double* other) {
    double dot = 0;
    for (int64_t c = 0; c < table.width; ++c) dot += table.At(row, c) * other[c];
    return dot;
  }

  void AddBag(const Batch& batch, int64_t bag, const Array<double>& table,
              const std::vector<double>& clip, const Array<double>& upstream) {
    const Combiner combiner = batch.pooling.combiner;
    const double* weights = batch.doubles.data();
    const int64_t* ids = batch.ids.data();
    std::vector<int64_t> kept;
    double total = 0;
    for (int64_t i = batch.splits[bag]; i < batch.splits[bag + 1]; ++i) {
      if (ids[i] < 0) continue;
      kept.push_back(i);
      total += combiner == Combiner::kMean ? weights[i] : weights[i] * weights[i];
    }
    const double divisor = combiner == Combiner::kSqrtN  ? std::sqrt(total)
                           : combiner == Combiner::kMean ? total
                                                         : 1;
    for (int64_t c = 0; c < table.width && !kept.empty(); ++c) {
      const auto value = [&](int64_t i) { return clip[ids[i]] * table.At(ids[i], c); };
      std::vector<int64_t> terms = kept;
      if (combiner == Combiner::kMax) {
        terms = {*std::max_element(kept.begin(), kept.end(), [&](int64_t a, int64_t b) {
          return weights[a] * value(a) < weights[b] * value(b);
        })};
      }
      double pooled = 0;
      for (const int64_t i : terms) pooled += weights[i] * value(i) / divisor;
      output[bag * table.width + c] = pooled;
      const double share = upstream.At(bag, c) / divisor;
      for (const int64_t i : terms) {
        const double slope =
            combiner == Combiner::kSqrtN ? weights[i] / divisor : combiner == Combiner::kMean;
        table_gradient[ids[i] * table.width + c] += weights[i] * share;
        dots[i] += (value(i) - slope * pooled) * share;
      }
    }
  }

  std::vector<double> output;
  std::vector<double> table_gradient;
  std::vector<double> dots;
};

template <typename T>
void CheckPasses(Batch batch, const Array<T>& table) {
  const int64_t width = table.width;
  const Array<T> upstream(batch.bags(), width);
  const Reference expected(batch, Widened(table), Widened(upstream));
  const double terms = batch.Terms();
  Array<T> output(batch.bags(), width);
  Array<int32_t> argmax(batch.pooling.combiner == Combiner::kMax ? batch.bags() : 0, width);
  Expect(cpu::Forward<T>::Run(batch.In(table), output.out(), argmax.out(), kThreads));
  ExpectNear(output.data, expected.output, terms);

  Array<T> values(0, width);
  std::vector<int64_t> rows;
  Array<Accumulator<T>> dots(batch.splits.back(), 1);
  Gradients<T> wanted{Below(2) == 0, nullptr, dots.data.data()};
  wanted.allocate_table = [&](int64_t count) {
    values = Array<T>(count, width);
    rows = std::vector<int64_t>(wanted.dense ? 0 : count);
    return TableGradient<T>{values.out(), rows.data()};
  };
  Expect(cpu::Backward<T>::Run(batch.In(table), {upstream.in(), argmax.in()}, wanted, kThreads));
  std::vector<T> dense = wanted.dense ? values.data : std::vector<T>(table.data.size(), T{});
  for (size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(values.in().Row(i), width, dense.data() + rows[i] * width);
  }
  ExpectNear(dense, expected.table_gradient, terms);
  ExpectNear(dots.data, expected.dots, terms);

  // Tiles pay only in tables too large for a sanitizer's pace, so they are called directly.
  const bool has_tiles = width > 0 && argmax.rows == 0 && !batch.pooling.Clips();
  if (has_tiles) {
    output = Array<T>(batch.bags(), width);
    Expect(cpu::TiledForward<T>::Run(batch.In(table), output.out(), kThreads));
    ExpectNear(output.data, expected.output, terms);
  }

  const int64_t stray = Below(batch.splits.back());
  batch.ids[stray] = batch.narrow_ids[stray] = table.rows;
  Expect(!cpu::Forward<T>::Run(batch.In(table), output.out(), argmax.out(), kThreads));
  Expect(!cpu::Backward<T>::Run(batch.In(table), {upstream.in(), argmax.in()}, wanted, kThreads));
  Expect(!has_tiles || !cpu::TiledForward<T>::Run(batch.In(table), output.out(), kThreads));
}

Pooling RandomPooling(int combiner) {
  Pooling pooling{static_cast<Combiner>(combiner), Below(2) == 0, -1};
  // Clipped rows would tie under `max` by their rounding.
  if (pooling.combiner != Combiner::kMax && Below(4) == 0) pooling.max_norm = 4.5;
  return pooling;
}

template <typename T>
void CheckStrategies() {
  // Each number of vectors has a loop of its own, and so has each width below one vector.
  for (int64_t width = 0; width < 80; width += 1 + Below(4)) {
    for (int combiner = 0; combiner < 4; ++combiner) {
      CheckPasses(Batch(7, 4, 3, RandomPooling(combiner)), Array<T>(7, width));
    }
  }
  for (int combiner = 0; combiner < 4; ++combiner) {
    CheckPasses(Batch(900, 400, 2500, RandomPooling(combiner)), Array<T>(900, 5 + Below(6)));
  }
  // Rows that are prefetched in stripes; then several tiles, and a sort on several threads.
  CheckPasses(Batch(600, 20, 9, {}), Array<T>(600, 600));
  CheckPasses(Batch(9000, 4500, 9, {}), Array<T>(9000, 5));
  const Batch narrow(300, 4500, 9, {Combiner::kSum, true, -1});
  const Array<T> table(300, 1 + Below(4));
  Expect(cpu::ScatteredBackward<T>::Pays(narrow.In(table)) == (sizeof(T) > 2));
  CheckPasses(narrow, table);
}

void CheckQuantized(RowLayout layout, const Batch& batch, int64_t rows) {
  const Array<double> codes(rows, layout.width);
  Array<int8_t> packed(rows, layout.RowBytes());
  Array<double> table = codes;
  const float scale_and_offset[] = {0.5, 1};
  for (int64_t row = 0; row < rows; ++row) {
    int8_t* bytes = packed.out().Row(row);
    std::fill_n(bytes, packed.width, 0);
    for (int64_t c = 0; c < layout.width; ++c) {
      const auto code = static_cast<int>(codes.At(row, c));
      bytes[c % layout.CodeBytes()] |=
          layout.bits == 8 ? code : (code & 15) << c / layout.CodeBytes() * 4;
      table.out().Row(row)[c] = 0.5 * code + 1;
    }
    std::memcpy(bytes + layout.ScaleByte(), scale_and_offset, sizeof scale_and_offset);
  }
  Array<float> output(batch.bags(), layout.width);
  Expect(cpu::QuantizedForward(batch.In(packed), layout, output.out(), kThreads));
  ExpectNear(output.data, Reference(batch, table, Widened(output)).output, batch.Terms());
}

constexpr double kSettings[] = {0.5, 0.75, 0.25, 0.125, 0.25};
constexpr size_t kRules = std::variant_size_v<AnyRule<float>>;

template <typename V, size_t kIndex = 0>
AnyRule<V> MakeRule(size_t index) {
  if constexpr (kIndex + 1 < kRules) {
    if (index != kIndex) return MakeRule<V, kIndex + 1>(index);
  }
  return AnyRule<V>(std::in_place_index<kIndex>, Step{0.125, 3, kSettings});
}

// One step of a rule in double, from slots of ones. The Python tests judge the rules themselves.
void StepRow(size_t index, const double* gradient, int64_t width, double* weights) {
  double mean_square = 0;
  for (int64_t c = 0; c < width; ++c) mean_square += gradient[c] * gradient[c] / width;
  const auto step = [&](const auto& rule) {
    for (int64_t c = 0; c < width; ++c) {
      double slots[kMaxSlots] = {1, 1, 1};
      if constexpr (kIsRowwise<std::decay_t<decltype(rule)>>) {
        rule.ForRow(mean_square, slots[0])(gradient[c], weights[c], slots);
      } else {
        rule(gradient[c], weights[c], slots);
      }
    }
  };
  std::visit(step, MakeRule<double>(index));
}

template <typename T>
struct Training {
  using V = Accumulator<T>;

  Training(size_t rule, int64_t rows, int64_t width)
      : rule(rule), table(rows, width), expected(Widened(table).data) {
    const int count = std::visit([](const auto& each) { return each.kSlots; }, update().rule);
    for (int s = 0; s < count; ++s) slots[s].assign(update().IsRowwise() ? rows : rows * width, 1);
  }

  Update<T> update() {
    return {
        table.out(), {slots[0].data(), slots[1].data(), slots[2].data()}, MakeRule<V>(rule), 0, 7};
  }

  void ExpectStep(const std::vector<int64_t>& ids, const std::vector<double>& gradient) {
    std::vector<char> done(table.rows);
    for (const int64_t id : ids) {
      if (std::exchange(done[id], 1)) continue;
      StepRow(rule, &gradient[id * table.width], table.width, &expected[id * table.width]);
    }
    ExpectNear(table.data, expected);
  }

  size_t rule;
  Array<T> table;
  std::vector<double> expected;
  std::vector<V> slots[kMaxSlots];
};

template <typename T>
void CheckRule(size_t rule) {
  for (const bool merged : {false, true}) {
    const bool wide = Below(3) == 0;
    const int64_t rows = wide ? 20 : 2500;
    Training<T> training(rule, rows, wide ? 250 + Below(20) : 1 + Below(9));
    const int64_t width = training.table.width;
    std::vector<int64_t> ids(merged ? rows : 2 * rows);
    const Array<Accumulator<T>> values(ids.size(), width);
    std::vector<double> sums(rows * width);
    for (size_t i = 0; i < ids.size(); ++i) {
      ids[i] = merged ? static_cast<int64_t>(i) : Below(2) ? kHotRow : Below(rows);
      for (int64_t c = 0; c < width; ++c) sums[ids[i] * width + c] += values.At(i, c);
    }
    cpu::SparseUpdate<T>::Run(training.update(), {Ids(ids.data()), values.in()}, kThreads);
    training.ExpectStep(ids, sums);
  }
}

// Tables of different costs at once, as an op for many tables runs them.
void CheckFusedUpdates() {
  std::vector<Training<float>> trainings;
  std::vector<Batch> batches;
  std::vector<Array<float>> upstreams;
  for (const int64_t width : {2, 9, 5}) {
    trainings.emplace_back(Below(kRules), 300, width);
    batches.emplace_back(300, 400, 2500, Pooling{});
    upstreams.emplace_back(400, width);
  }
  const auto before = trainings;
  // Table i has its batch i + 1 times.
  cpu::RunBalanced({1e5, 1e7, 1e5}, kThreads, [&](int i, const cpu::Threads& share) {
    const Use<float> use{batches[i].In(trainings[i].table).bags, Pooling{}, upstreams[i].in()};
    Expect(cpu::UpdateFromBags(trainings[i].update(), std::vector(i + 1, use), share));
  });
  for (size_t i = 0; i < trainings.size(); ++i) {
    Reference reference(batches[i], Widened(before[i].table), Widened(upstreams[i]));
    for (double& sum : reference.table_gradient) sum *= i + 1;
    trainings[i].ExpectStep(batches[i].ids, reference.table_gradient);
  }
}

// The penalty has other rows than the batch, in tables for each way of finding the distinct ones.
void CheckPenalty(int64_t rows) {
  Training<float> training(Below(kRules), rows, 1 + Below(20));
  const auto before = training;
  const int64_t width = training.table.width;
  const Batch batch(rows, 400, 2500, Pooling{});
  const Array<float> upstream(400, width);
  std::vector<int64_t> ids(batch.ids.begin(), batch.ids.begin() + 50);
  for (int i = 0; i < 50; ++i) ids.push_back(Below(rows));
  while (rows < 1000 && ids.size() < 70000) ids.push_back(ids[Below(100)]);  // For all threads.
  const auto [found, count] =
      cpu::DistinctRows::Find(Ids(ids.data()), ids.size(), {}, rows, kThreads);
  const std::vector distinct(found.data(), found.data() + count);
  const std::set<int64_t> expected(ids.begin(), ids.end());
  Expect(distinct == std::vector(expected.begin(), expected.end()));

  const cpu::Penalty<float> penalty{training.table.in(), distinct.data(), count, {2, 0.25}};
  Reference reference(batch, Widened(before.table), Widened(upstream));
  std::array<double, 2> norms{};
  for (const int64_t id : distinct) {
    for (int64_t c = 0; c < width; ++c) {
      const double value = before.table.At(id, c);
      norms = {norms[0] + std::abs(value), norms[1] + value * value};
      reference.table_gradient[id * width + c] += 2 * ((value > 0) - (value < 0)) + value / 2;
    }
  }
  Expect(penalty.Norms(kThreads) == norms);
  const Use<float> use{batch.In(training.table).bags, Pooling{}, upstream.in()};
  Expect(cpu::UpdateFromBags(training.update(), {use}, kThreads, penalty));
  ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
  training.ExpectStep(ids, reference.table_gradient);
}

}  // namespace

void CheckLookups() {
  ForEachElementType([](auto element) {
    CheckStrategies<decltype(element)>();
    for (size_t rule = 0; rule < kRules; ++rule) CheckRule<decltype(element)>(rule);
  });
  CheckFusedUpdates();
  for (const int64_t rows : {300, 30000}) CheckPenalty(rows);
  for (const int bits : {8, 4}) {
    for (int64_t width = 1; width < 150; width += 1 + Below(5)) {
      CheckQuantized({bits, width}, Batch(7, 4, 3, RandomPooling(Below(4))), 7);
    }
    CheckQuantized({bits, 9}, Batch(30000, 400, 2500, RandomPooling(Below(3))), 30000);
  }
}

}  // namespace tf_embeddingbag::stress
