#include "kernels/cuda/lookup/lookups.h"

#include <cstdint>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/pooling.h"
#include "kernels/cuda/combine/reduce.h"
#include "kernels/cuda/group/survey.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {
namespace {

// Divisor(), for all bags at once.
template <typename V>
struct DivisorTerms {
  EB_HOST_DEVICE double At(int64_t position) const {
    const double weight = filter.Keeps(bags.ids[position]) ? bags.WeightAt(position) : 0;
    return DivisorTerm(combiner, weight);
  }

  EB_HOST_DEVICE void Write(double total, int64_t bag) const {
    divisors[bag] = static_cast<V>(DivisorFrom(combiner, total));
  }

  Bags<V> bags;
  IdFilter filter;
  Combiner combiner;
  V* divisors;
};

template <typename T>
struct ClipWeights {
  using V = Accumulator<T>;
  using Part = Total<V>;

  EB_HOST_DEVICE Part Share(int64_t position, int lane) const {
    Part squares;
    const int64_t id = bags.ids[position];
    if (!filter.Keeps(id)) return squares;
    for (int64_t column = lane; column < reader.width(); column += teams.size) {
      const V value = reader.Value(reader.Read(id, column), 0);
      squares.value += value * value;
    }
    return squares;
  }

  EB_HOST_DEVICE void Finish(int64_t position, int lane, Part squares) const {
    if (lane != 0) return;
    clipped[position] = bags.WeightAt(position) * static_cast<V>(pooling.ClipFactor(squares.value));
  }

  Teams teams;
  RowReader<T, 1> reader;
  Bags<V> bags;
  IdFilter filter;
  Pooling pooling;
  V* clipped;
};

}  // namespace

template <typename T>
Fault Lookups<T>::Prepare(const std::vector<DeviceLookup<T>>& lookups,
                          std::vector<Prepared>& prepared, Device& device) {
  std::vector<Column> columns;
  for (const auto& lookup : lookups) {
    const Pooling& pooling = lookup.pooling;
    const int64_t splits = lookup.row_splits ? lookup.bags.splits.groups() + 1 : 0;
    const int64_t ids = pooling.skip_out_of_range ? 0 : lookup.id_count;
    columns.push_back(Column{Ids(lookup.row_splits), splits});
    columns.push_back(Column{lookup.bags.ids, ids, 1, pooling.padded, pooling.padding_index});
  }
  const std::vector<Findings> findings = Survey(columns, device);

  Reductions<SumOf<DivisorTerms<V>>> divisors(device);
  for (size_t i = 0; i < lookups.size(); ++i) {
    const auto& lookup = lookups[i];
    const Findings& splits = findings[2 * i];
    const bool splits_hold = splits.first == 0 && !splits.Descends() &&
                             splits.end == static_cast<uint64_t>(lookup.id_count) + 1;
    if ((lookup.row_splits && !splits_hold) || !findings[2 * i + 1].IsBelow(lookup.table.rows)) {
      return static_cast<int>(i);
    }
    const int64_t longest = lookup.row_splits ? splits.largest_step : lookup.bags.splits.Length(0);
    Prepared& own = prepared.emplace_back(Prepared{{lookup.bags.splits, lookup.id_count, longest}});
    if (lookup.pooling.Divides()) {
      auto* totals = device.Scratch<V>(lookup.bags.splits.groups());
      divisors.Add({{lookup.bags, lookup.filter(), lookup.pooling.combiner, totals}}, own.bags);
      own.divisors = totals;
    }
  }
  divisors.Run();
  return std::nullopt;
}

template <typename T>
auto Lookups<T>::Clipped(const DeviceLookup<T>& lookup, const V* weights, Device& device)
    -> const V* {
  if (!lookup.pooling.Clips()) return weights;
  const RowReader<T, 1> reader(lookup.table, lookup.layout);
  auto* clipped = device.Scratch<V>(lookup.id_count);
  Launch(ClipWeights<T>{Teams::Sharing(lookup.id_count, reader.width()),
                        reader,
                        {lookup.bags.splits, lookup.bags.ids, weights},
                        lookup.filter(),
                        lookup.pooling,
                        clipped},
         device);
  return clipped;
}

EB_INSTANTIATE_FOR_CUDA_TYPES(Lookups);
template struct Lookups<int8_t>;

}  // namespace tf_embeddingbag::cuda
