#include "kernels/cuda/update/sparse_update.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <variant>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/cuda/group/survey.h"
#include "kernels/cuda/lookup/backward.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/types.h"
#include "kernels/cuda/update/merge.h"

namespace tf_embeddingbag::cuda {
namespace {

template <typename V>
struct RulesByRow {
  static constexpr int kSlots = 0;
  const Sgd<V>* rules;
};

// A thread for each element of a gradient whose ids are distinct.
template <typename T, typename Rule>
struct ApplyRule {
  using V = Accumulator<T>;

  ApplyRule(const Update<T>& update, const Slices<V>& gradient, const Rule& rule)
      : threads(gradient.values.rows * update.table.width),
        gradient(gradient),
        rule(rule),
        table(update.table),
        slots(update.slots),
        decay(update.decay),
        noise_key(update.noise_key) {}

  EB_HOST_DEVICE void operator()(int64_t element) const {
    const int64_t slice = element / table.width;
    const int64_t column = element - slice * table.width;
    const int64_t id = gradient.ids[slice];
    const int64_t offset = id * table.width + column;
    V weight = Widen(table.data[offset]);
    V state[kMaxSlots] = {};
    for (int s = 0; s < Rule::kSlots; ++s) state[s] = slots[s][offset];
    if (decay != 0) weight -= weight * decay;
    if constexpr (std::is_same_v<Rule, RulesByRow<V>>) {
      rule.rules[slice](gradient.values.data[element], weight, state);
    } else {
      rule(gradient.values.data[element], weight, state);
    }
    for (int s = 0; s < Rule::kSlots; ++s) slots[s][offset] = state[s];
    if constexpr (!std::is_same_v<T, V>) {
      constexpr Precision kPrecision =
          std::is_same_v<T, Float16> ? kFloat16Precision : kBFloat16Precision;
      const auto key = static_cast<uint32_t>(MixInto(noise_key, id));
      weight = RoundStochastically(weight, Noise(key, static_cast<uint32_t>(column)), kPrecision);
    }
    table.data[offset] = Narrow<T>(weight);
  }

  int64_t threads;
  Slices<V> gradient;
  Rule rule;
  Matrix<T> table;
  std::array<V*, kMaxSlots> slots;
  V decay;
  uint64_t noise_key;
};

// A team for each row updates its one slot, and works out the rule for its elements.
template <typename V>
struct FindRowRules {
  using Part = Total<V>;

  EB_HOST_DEVICE Part Share(int64_t slice, int lane) const {
    Part squares;
    const V* row = gradient.values.Row(slice);
    for (int64_t c = lane; c < gradient.values.width; c += teams.size)
      squares.value += row[c] * row[c];
    return squares;
  }

  EB_HOST_DEVICE void Finish(int64_t slice, int lane, Part squares) const {
    if (lane != 0) return;
    rules[slice] = rule.ForRow(squares.value / gradient.values.width, slot[gradient.ids[slice]]);
  }

  Teams teams;
  Slices<V> gradient;
  RowwiseAdagrad<V> rule;
  V* slot;
  Sgd<V>* rules;
};

// All of the updates have the same kind of rule, and each gradient has distinct ids.
template <typename Rule, typename T, typename V = Accumulator<T>>
void ApplyAs(const std::vector<Update<T>>& updates, const std::vector<Slices<V>>& gradients,
             Device& device) {
  std::vector<FindRowRules<V>> row_rules;
  std::vector<ApplyRule<T, std::conditional_t<kIsRowwise<Rule>, RulesByRow<V>, Rule>>> elements;
  for (size_t i = 0; i < updates.size(); ++i) {
    const Matrix<const V> values = gradients[i].values;
    if (values.width == 0) continue;
    const auto& rule = std::get<Rule>(updates[i].rule);
    if constexpr (kIsRowwise<Rule>) {
      auto* rules = device.Scratch<Sgd<V>>(values.rows);
      row_rules.push_back({Teams::Sharing(values.rows, values.width), gradients[i], rule,
                           updates[i].slots[0], rules});
      elements.emplace_back(updates[i], gradients[i], RulesByRow<V>{rules});
    } else {
      elements.emplace_back(updates[i], gradients[i], rule);
    }
  }
  LaunchAll(row_rules, device);
  LaunchAll(elements, device);
}

template <typename T>
void Apply(const std::vector<Update<T>>& updates,
           const std::vector<Slices<Accumulator<T>>>& gradients, Device& device) {
  std::visit([&](auto rule) { ApplyAs<decltype(rule)>(updates, gradients, device); },
             updates[0].rule);
}

// The order of rounding is part of plain SGD's meaning, so a hot row's thread works alone.
template <typename V>
void ApplyOneByOne(Sgd<V> rule, Matrix<V> table, Matrix<const V> values, Groups groups,
                   Device& device) {
  ForEach(groups.count() * table.width, device, [=] EB_THREAD(int64_t thread) {
    const int64_t group = thread / table.width;
    const int64_t column = thread - group * table.width;
    V* element = table.Row(groups.keys[group]) + column;
    V weight = *element;
    for (int64_t i = groups.starts[group], end = groups.starts[group + 1]; i < end; ++i) {
      rule(values.Row(groups.order[i])[column], weight, nullptr);
    }
    *element = weight;
  });
}

}  // namespace

template <typename T>
bool SparseUpdate<T>::Run(const Update<T>& update, const Slices<Accumulator<T>>& gradient,
                          Device& device) {
  using V = Accumulator<T>;
  const Findings ids = Survey(Column{gradient.ids, gradient.values.rows}, device);
  if (!ids.IsBelow(update.table.rows)) return false;
  if (ids.disorder == Findings::kAscends) {
    Apply<T>({update}, {gradient}, device);
    return true;
  }

  const Groups groups = GroupSlices(gradient, update.table.rows, device);
  if constexpr (std::is_same_v<T, V>) {
    if (const auto* sgd = std::get_if<Sgd<V>>(&update.rule); sgd && update.decay == 0) {
      ApplyOneByOne(*sgd, update.table, gradient.values, groups, device);
      return true;
    }
  }
  auto* sums = device.Scratch<V>(groups.count() * update.table.width);
  SumSlices(gradient, groups, sums, device);
  Apply<T>({update}, {{Ids(groups.keys), {sums, groups.count(), update.table.width}}}, device);
  return true;
}

template <typename V>
Fault BagUpdate<V>::Run(const std::vector<Update<V>>& updates,
                        const std::vector<DeviceLookup<V>>& lookups,
                        const std::vector<Upstream<V>>& upstreams, Device& device) {
  std::vector<Slices<V>> slices(updates.size());
  std::vector<Gradients<V>> gradients(updates.size());
  for (size_t i = 0; i < updates.size(); ++i) {
    gradients[i].allocate_table = [&, i](int64_t rows) {
      const int64_t width = updates[i].table.width;
      auto* ids = device.Scratch<int64_t>(rows);
      auto* values = device.Scratch<V>(rows * width);
      slices[i] = {Ids(ids), {values, rows, width}};
      return TableGradient<V>{{values, rows, width}, ids};
    };
  }
  if (const Fault fault = Backward<V>::Run(lookups, upstreams, gradients, device)) return fault;
  Apply(updates, slices, device);
  return std::nullopt;
}

EB_INSTANTIATE_FOR_CUDA_TYPES(SparseUpdate);
template struct BagUpdate<float>;
template struct BagUpdate<double>;

}  // namespace tf_embeddingbag::cuda
