#include "kernels/cuda/lookup/backward.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/pooling.h"
#include "kernels/cuda/combine/combine.h"
#include "kernels/cuda/group/group.h"
#include "kernels/cuda/lookup/weights_gradient.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {
namespace {

// Notes each entry's bag, and keys the entry by its id, unless it is to get no gradient.
template <typename V>
struct KeyEntries {
  EB_HOST_DEVICE void operator()(int64_t position) const {
    const int64_t bag = length > 0 ? position / length : bags.splits.GroupOf(position);
    bag_of[position] = static_cast<int32_t>(bag);
    if (keys.size == 0) return;
    const int64_t id = bags.ids[position];
    const bool counts = filter.Keeps(id) && (!divisors || divisors[bag] != 0);
    keys.Set(position, counts ? id : keys.limit);
  }

  int64_t threads;
  Bags<V> bags;
  int64_t length;  // Of every bag, or 0 if they differ.
  IdFilter filter;
  const V* divisors;
  int32_t* bag_of;
  Keys keys;  // Empty if the table's gradient is not wanted.
};

// Lists the entries' bags and weights in the order of their ids.
template <typename V>
struct Transpose {
  EB_HOST_DEVICE void operator()(int64_t i) const {
    const int32_t position = groups.order[i];
    const int32_t bag = sorted_bags[i] = entries.bag_of[position];
    const V weight = entries.bags.WeightAt(position);
    if (weights) weights[i] = entries.divisors ? weight / entries.divisors[bag] : weight;
    if (distinct_ids && i < groups.ranges.splits.groups()) distinct_ids[i] = groups.keys[i];
  }

  int64_t threads;
  KeyEntries<V> entries;
  Groups groups;
  int32_t* sorted_bags;
  V* weights;  // Null if they are all ones.
  int64_t* distinct_ids;
};

// Takes each row's gradient back through max_norm. A clipped row's length is fixed, so its gradient
// loses the part along the row.
template <typename T>
struct Unclip {
  using V = Accumulator<T>;

  struct Part {
    EB_HOST_DEVICE void Join(const Part& other) {
      squares += other.squares;
      dot += other.dot;
    }

    V squares = 0;
    V dot = 0;
  };

  EB_HOST_DEVICE Part Share(int64_t group, int lane) const {
    Part part;
    for (int64_t c = lane; c < table.width; c += teams.size) {
      const V value = Widen(table.Row(ids[group])[c]);
      part.Join({value * value, value * to.unrounded[group * table.width + c]});
    }
    return part;
  }

  EB_HOST_DEVICE void Finish(int64_t group, int lane, Part total) const {
    const double factor = pooling.ClipFactor(total.squares);
    T* gradient = to.rows + (to.targets ? to.targets[group] : group) * table.width;
    for (int64_t c = lane; c < table.width; c += teams.size) {
      V sum = to.unrounded[group * table.width + c];
      if (factor != 1) {
        const V along = total.dot / total.squares * Widen(table.Row(ids[group])[c]);
        sum = static_cast<V>(factor) * (sum - along);
      }
      gradient[c] = Narrow<T>(sum);
    }
  }

  Teams teams;
  Matrix<const T> table;
  Pooling pooling;
  const int64_t* ids;
  Destination<T> to;
};

// The launches that follow the grouping, for all tables together.
template <typename T>
class TableGradients {
 public:
  using V = Accumulator<T>;

  explicit TableGradients(Device& device) : device_(device) {}

  void Add(const DeviceLookup<T>& lookup, const KeyEntries<V>& entries, const Groups& groups,
           const Upstream<T>& upstream, const Gradients<T>& wanted) {
    const Matrix<const T> table = lookup.table;
    const auto gradient = wanted.allocate_table(wanted.dense ? table.rows : groups.count());
    if (wanted.dense && groups.count() < table.rows) {
      device_.Zero(gradient.values.data, table.rows * table.width);
    }

    const int64_t size = groups.ranges.positions;
    auto* bags = device_.Scratch<int32_t>(size);
    auto* weights = device_.Scratch<V>(lookup.bags.weights || entries.divisors ? size : 0);
    transposes_.push_back({size, entries, groups, bags, weights, gradient.ids});

    Destination<T> to{gradient.values.data, wanted.dense ? groups.keys : nullptr};
    if (lookup.pooling.Clips()) {
      to.unrounded = device_.Scratch<V>(groups.count() * table.width);
      unclips_.push_back(
          {Teams::Sharing(groups.count(), table.width), table, lookup.pooling, groups.keys, to});
    }
    Combination<T> sum{upstream.gradient, groups.ranges, Ids(bags), to, weights};
    if (lookup.pooling.combiner == Combiner::kMax) {
      sum.reducer = Reducer::kSumOfWinners;
      sum.winners = upstream.argmax.data;
      sum.positions = groups.order;
    }
    sums_.push_back(sum);
  }

  void Run() {
    LaunchAll(transposes_, device_);
    Combine<T>::Run(sums_, device_);
    LaunchAll(unclips_, device_);
  }

 private:
  Device& device_;
  std::vector<Transpose<V>> transposes_;
  std::vector<Combination<T>> sums_;
  std::vector<Unclip<T>> unclips_;
};

}  // namespace

template <typename T>
Fault Backward<T>::Run(const std::vector<DeviceLookup<T>>& lookups,
                       const std::vector<Upstream<T>>& upstreams,
                       const std::vector<Gradients<T>>& gradients, Device& device) {
  std::vector<typename Lookups<T>::Prepared> prepared;
  if (const Fault fault = Lookups<T>::Prepare(lookups, prepared, device)) return fault;

  std::vector<KeyEntries<Accumulator<T>>> entries;
  std::vector<Keys> keys;
  for (size_t i = 0; i < lookups.size(); ++i) {
    const DeviceLookup<T>& lookup = lookups[i];
    const int64_t keyed = gradients[i].allocate_table ? lookup.id_count : 0;
    const int64_t size = gradients[i].weights ? lookup.id_count : keyed;
    keys.push_back(Keys::Allocate(keyed, lookup.table.rows, device));
    const int64_t length = lookup.row_splits ? 0 : prepared[i].bags.longest;
    entries.push_back({size, lookup.bags, length, lookup.filter(), prepared[i].divisors,
                       device.Scratch<int32_t>(size), keys.back()});
  }
  LaunchAll(entries, device);
  const std::vector<Groups> groups = Group(keys, device);

  TableGradients<T> tables(device);
  for (size_t i = 0; i < lookups.size(); ++i) {
    if (gradients[i].weights) {
      WeightsGradient<T>::Run(lookups[i], prepared[i], upstreams[i], entries[i].bag_of,
                              gradients[i].weights, device);
    }
    if (gradients[i].allocate_table) {
      tables.Add(lookups[i], entries[i], groups[i], upstreams[i], gradients[i]);
    }
  }
  tables.Run();
  return std::nullopt;
}

EB_INSTANTIATE_FOR_CUDA_TYPES(Backward);

}  // namespace tf_embeddingbag::cuda
