#include "kernels/cuda/lookup/weights_gradient.h"

#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/core/pooling.h"
#include "kernels/cuda/combine/reduce.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/types.h"

namespace tf_embeddingbag::cuda {
namespace {

// A team for each entry takes the dot product of its row and its bag's upstream row.
template <typename T, int kLanes>
struct DotRows {
  using Part = Total<Accumulator<T>>;

  EB_HOST_DEVICE Part Share(int64_t position, int lane) const {
    Part dot;
    const int64_t id = ids[position];
    const int64_t bag = bag_of[position];
    if (!filter.Keeps(id)) return dot;
    for (int64_t c = int64_t{lane} * kLanes; c < table.width; c += int64_t{teams.size} * kLanes) {
      const auto row = Load<kLanes>(table.Row(id) + c);
      const auto slope = Load<kLanes>(upstream.gradient.Row(bag) + c);
      Lanes<int32_t, kLanes> winners = {};
      if (is_max) winners = Load<kLanes>(upstream.argmax.Row(bag) + c);
      for (int i = 0; i < kLanes; ++i) {
        if (!is_max || winners.at[i] == position)
          dot.value += Widen(row.at[i]) * Widen(slope.at[i]);
      }
    }
    return dot;
  }

  EB_HOST_DEVICE void Finish(int64_t position, int lane, Part dot) const {
    if (lane == 0) dots[position] = clip_factors ? dot.value * clip_factors[position] : dot.value;
  }

  Teams teams;
  Matrix<const T> table;
  Ids ids;
  IdFilter filter;
  bool is_max;
  Upstream<T> upstream;
  const int32_t* bag_of;
  const Accumulator<T>* clip_factors;
  Accumulator<T>* dots;
};

template <int kLanes, typename T>
void WriteDots(const DeviceLookup<T>& lookup, const Upstream<T>& upstream, const int32_t* bag_of,
               Accumulator<T>* dots, Device& device) {
  Launch(DotRows<T, kLanes>{Teams::Sharing(lookup.id_count, lookup.table.width / kLanes),
                            lookup.table, lookup.bags.ids, lookup.filter(),
                            lookup.pooling.combiner == Combiner::kMax, upstream, bag_of,
                            Lookups<T>::Clipped(lookup, nullptr, device), dots},
         device);
}

template <typename V>
struct WeightedDots {
  EB_HOST_DEVICE double At(int64_t position) const {
    return filter.Keeps(bags.ids[position]) ? double{bags.WeightAt(position)} * dots[position] : 0;
  }
  EB_HOST_DEVICE void Write(double total, int64_t bag) const { totals[bag] = total; }

  Bags<V> bags;
  IdFilter filter;
  const V* dots;
  double* totals;
};

// Turns dot products into the gradients under `mean` or `sqrtn`, in place.
template <typename V>
void DivideDots(Bags<V> bags, IdFilter filter, Combiner combiner, const Ranges& ranges,
                const V* divisors, const int32_t* bag_of, V* dots, Device& device) {
  auto* totals = device.Scratch<double>(ranges.splits.groups());
  SumTerms(WeightedDots<V>{bags, filter, dots, totals}, ranges, device);
  ForEach(ranges.positions, device, [=] EB_THREAD(int64_t i) {
    const int32_t bag = bag_of[i];
    const bool counts = divisors[bag] != 0 && filter.Keeps(bags.ids[i]);
    dots[i] = counts ? DividedWeightGradient(combiner, bags.WeightAt(i), dots[i], totals[bag],
                                             divisors[bag])
                     : 0;
  });
}

}  // namespace

template <typename T>
void WeightsGradient<T>::Run(const DeviceLookup<T>& lookup,
                             const typename Lookups<T>::Prepared& prepared,
                             const Upstream<T>& upstream, const int32_t* bag_of,
                             Accumulator<T>* gradient, Device& device) {
  if (RowReader<T, kMaxLanes<T>>::Suits(lookup.table, {}) &&
      AreAligned(upstream.gradient.data, upstream.argmax.data)) {
    WriteDots<kMaxLanes<T>>(lookup, upstream, bag_of, gradient, device);
  } else {
    WriteDots<1>(lookup, upstream, bag_of, gradient, device);
  }
  if (lookup.pooling.Divides()) {
    DivideDots(lookup.bags, lookup.filter(), lookup.pooling.combiner, prepared.bags,
               prepared.divisors, bag_of, gradient, device);
  }
}

EB_INSTANTIATE_FOR_CUDA_TYPES(WeightsGradient);

}  // namespace tf_embeddingbag::cuda
