// A batch of bags as a source for grouping by id.

#ifndef KERNELS_CPU_GROUP_ENTRIES_H_
#define KERNELS_CPU_GROUP_ENTRIES_H_

#include <algorithm>
#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// Bags in one task of a pass that does a little scalar work for each id.
inline int64_t BagsPerTask(Splits splits) {
  constexpr int64_t kWorkPerTask = 16384;
  return std::max<int64_t>(
      1, kWorkPerTask * splits.groups() / (1 + splits.groups() + splits.positions()));
}

// Every bag's divisor, or a null buffer for a combiner that has none.
template <typename Weight>
Buffer<Weight> Divisors(const Bags<Weight>& bags, const Pooling& pooling, IdFilter filter,
                        const Threads& threads) {
  if (!pooling.Divides()) return {};
  Buffer<Weight> divisors(bags.splits.groups());
  threads.RunRanges(bags.splits.groups(), BagsPerTask(bags.splits),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t bag = begin; bag < end; ++bag) {
                        divisors[bag] = Divisor(pooling.combiner, bags, bag, filter);
                      }
                    });
  return divisors;
}

// One id of a batch, with all that a kernel needs once the ids are out of order.
template <typename Weight>
struct Entry {
  uint32_t key;
  int32_t bag;
  int32_t position;
  Weight weight;
};

// Yields the entries that the filter keeps, keyed by id. With `divisors`, each weight is divided by
// its bag's, and a bag whose divisor is zero is left out.
template <typename Weight>
struct EntrySource {
  Bags<Weight> bags;
  IdFilter filter;
  const Weight* divisors = nullptr;

  int64_t size() const { return bags.splits.positions(); }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    const EntrySource self = *this;  // A local copy stays in registers across the stores of `emit`.
    for (int64_t bag = bags.splits.GroupOf(begin); begin < end; ++bag) {
      const int64_t bag_end = std::min(end, self.bags.splits[bag + 1]);
      const Weight divisor = self.divisors ? self.divisors[bag] : 1;
      for (int64_t position = begin; position < bag_end && divisor != 0; ++position) {
        const int64_t id = self.bags.ids[position];
        if (!self.filter.Keeps(id)) continue;
        const Weight weight = self.bags.WeightAt(position);
        emit(id, Entry<Weight>{0, static_cast<int32_t>(bag), static_cast<int32_t>(position),
                               self.divisors ? weight / divisor : weight});
      }
      begin = bag_end;
    }
  }

  // Whether the positions that were not yielded are free of errors.
  bool IsValid(int64_t yielded) const {
    return yielded == size() || !filter.FindError(bags.ids, 0, size());
  }
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_GROUP_ENTRIES_H_
