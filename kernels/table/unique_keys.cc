#include "kernels/table/unique_keys.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/core/pooling.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/keys.h"
#include "kernels/table/rows.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {
namespace {

// Calls visit(part) for every part, on one thread if there are few keys.
template <typename Visit>
void ForEachPart(int64_t keys, const cpu::Threads& threads, const Visit& visit) {
  threads.RunRanges(kParts, keys > kKeysPerTask ? 1 : kParts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) visit(part);
  });
}

}  // namespace

struct UniqueKeys::Source {
  Keys keys;
  KeyFilter filter;

  int64_t size() const { return keys.size; }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    const Source self = *this;  // A local copy stays in registers across the stores of `emit`.
    for (int64_t i = begin; i < end; ++i) {
      const int64_t key = self.keys.data[i];
      if (self.filter.Keeps(key)) emit(PartOf(key), Item{0, static_cast<int32_t>(i), key});
    }
  }
};

UniqueKeys::UniqueKeys(Keys keys, KeyFilter filter, const cpu::Threads& threads)
    : positions_(keys.size),
      parts_(cpu::Partition<Item>(Source{keys, filter}, kParts, 0, threads)) {
  ForEachPart(positions_, threads, [&](int64_t part) {
    first_[part + 1] = NumberWithinPart(parts_.begin(part), parts_.end(part) - parts_.begin(part));
  });
  std::partial_sum(first_.begin(), first_.end(), first_.begin());
}

// With a throwaway hash set, which for one part fits the cache.
int64_t UniqueKeys::NumberWithinPart(Item* items, int64_t size) {
  if (size == 0) return 0;
  // At most a quarter full, so that a collision is rare.
  const uint64_t mask = (uint64_t{4} << (64 - __builtin_clzll(size))) - 1;
  std::vector<int32_t> first_items(mask + 1, -1);
  uint32_t distinct = 0;
  for (int32_t i = 0; i < size; ++i) {
    uint64_t place = SaltedHash(items[i].value) & mask;
    const auto first = [&] { return first_items[place] < 0 ? i : first_items[place]; };
    while (items[first()].value != items[i].value) place = (place + 1) & mask;
    // A new key finds itself. Whether it is new is too random to branch on.
    const int32_t found = first_items[place] = first();
    items[i].key = distinct;
    items[i].key = items[found].key;
    distinct += found == i;
  }
  return distinct;
}

void UniqueKeys::Write(int64_t* keys, int64_t* occurrences, int32_t* numbers,
                       const cpu::Threads& threads) const {
  if (parts_.splits.back() < positions_) std::fill_n(numbers, positions_, -1);
  ForEachPart(positions_, threads, [&](int64_t part) {
    const int64_t first = first_[part];
    std::fill(occurrences + first, occurrences + first_[part + 1], 0);
    std::for_each(parts_.begin(part), parts_.end(part), [=](const Item item) {
      keys[first + item.key] = item.value;
      ++occurrences[first + item.key];
      numbers[item.position] = static_cast<int32_t>(first + item.key);
    });
  });
}

}  // namespace tf_embeddingbag::dynamic
