#include "kernels/cpu/lookup/tiled_forward.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {
namespace {

// 4,096 rows of 128 bytes: half of a typical L2 cache.
constexpr int kTileRowBits = 12;
constexpr int64_t kTileRows = int64_t{1} << kTileRowBits;

// Much of a smaller table stays in the last-level cache without help.
constexpr int64_t kMinTableBytes = int64_t{64} << 20;
// Narrower rows do not repay the bucketing of their ids.
constexpr int64_t kMinRowBytes = 512;
// Fewer uses of a row do not repay its copy.
constexpr int64_t kMinUsesPerRow = 5;
// With more bags at a time, the sums of one slab would come from memory in place of the rows. A
// larger batch goes in parts, each of which copies the table again.
constexpr int64_t kMaxBags = 1 << 16;
// A bag is one running sum here, and a longer one would lose accuracy.
constexpr int64_t kMaxBagLength = 4096;

// Whether a few hot rows, which stay in cache in any order, take much of the batch.
bool IsSkewed(Ids ids, int64_t size, IdFilter filter) {
  constexpr int64_t kSamples = 1024;
  std::array<int64_t, kSamples> sample;
  int64_t* end = sample.data();
  for (int64_t i = 0; i < kSamples; ++i) {
    // A large prime, so that the samples do not fall in step with the bags.
    const int64_t id = ids[i * 2654435761 % size];
    if (filter.Keeps(id)) *end++ = id;
  }
  std::sort(sample.data(), end);
  // Padding counts as a repeat: it does not go to memory either.
  return std::unique(sample.data(), end) - sample.data() < kSamples * 3 / 4;
}

bool HasLongBag(Splits splits) {
  for (int64_t bag = 0; bag < splits.groups(); ++bag) {
    if (splits.Length(bag) > kMaxBagLength) return true;
  }
  return false;
}

// The unfinished sums for the bags [first_bag, end_bag) in one slab of columns.
template <typename T>
Buffer<Accumulator<T>> SumSlab(Matrix<const T> table, const Blocks<Entry<Accumulator<T>>>& blocks,
                               int64_t first_column, int64_t first_bag, int64_t end_bag) {
  const int64_t size = (end_bag - first_bag) * Tiles<T>::kColumns;
  Buffer<Accumulator<T>> sums(size);
  std::fill_n(sums.data(), size, 0);
  const Buffer<Accumulator<T>> tile(kTileRows * Tiles<T>::kColumns);
  const auto is_before = [](const auto& entry, int64_t bag) { return entry.bag < bag; };
  for (int64_t block = 0; block < blocks.count(); ++block) {
    auto* begin = std::lower_bound(blocks.begin(block), blocks.end(block), first_bag, is_before);
    auto* end = std::lower_bound(begin, blocks.end(block), end_bag, is_before);
    if (begin == end) continue;
    const int64_t first_row = block * kTileRows;
    const int64_t rows = std::min(kTileRows, table.rows - first_row);
    Tiles<T>::Pack({table.Row(first_row), rows, table.width}, first_column, tile.data());
    Tiles<T>::Accumulate(tile.data(), begin, end, first_bag, sums.data());
  }
  return sums;
}

}  // namespace

template <typename T>
bool TiledForward<T>::Pays(const Lookup<T>& lookup) {
  const Splits splits = lookup.bags.splits;
  const int64_t parts = std::max<int64_t>(1, CeilDiv(splits.groups(), kMaxBags));
  return lookup.pooling.combiner != Combiner::kMax && !lookup.pooling.Clips() &&
         lookup.table.Bytes() >= kMinTableBytes && lookup.table.RowBytes() >= kMinRowBytes &&
         splits.positions() >= kMinUsesPerRow * lookup.table.rows * parts && !HasLongBag(splits) &&
         !IsSkewed(lookup.bags.ids, splits.positions(), lookup.filter());
}

template <typename T>
bool TiledForward<T>::Run(const Lookup<T>& lookup, Matrix<T> output, const Threads& threads) {
  using Sum = Accumulator<T>;
  constexpr int64_t kColumns = Tiles<T>::kColumns;
  const EntrySource<Sum> source{lookup.bags, lookup.filter()};
  const auto blocks = Partition<Entry<Sum>>(source, lookup.table.rows, kTileRowBits, threads);
  if (!source.IsValid(blocks.splits.back())) return false;
  const Buffer<Sum> divisors = Divisors(lookup.bags, lookup.pooling, lookup.filter(), threads);

  // Threads beyond one for each slab share out its bags, at the price of packing it again. The
  // order of additions within a bag stays the same.
  const int64_t slabs = CeilDiv(output.width, kColumns);
  const int64_t parts = std::max(CeilDiv(threads.count(), slabs), CeilDiv(output.rows, kMaxBags));
  threads.Run(slabs * parts, [&](int64_t task) {
    const int64_t column = task / parts * kColumns;
    const int64_t first_bag = output.rows * (task % parts) / parts;
    const int64_t end_bag = output.rows * (task % parts + 1) / parts;
    const Buffer<Sum> sums = SumSlab(lookup.table, blocks, column, first_bag, end_bag);
    for (int64_t bag = first_bag; bag < end_bag; ++bag) {
      Rows<T>::Finish(&sums[(bag - first_bag) * kColumns], divisors.data() ? divisors[bag] : 1,
                      std::min(kColumns, output.width - column), output.Row(bag) + column);
    }
  });
  return true;
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(TiledForward);

}  // namespace tf_embeddingbag::cpu
