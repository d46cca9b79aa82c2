#include "kernels/cpu/group/coordinates.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {
namespace {

// A task passes over its entries once for each axis, so they should stay in the L2 cache.
constexpr int64_t kEntriesPerTask = 16384;

int BitsOf(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

uint64_t LargestOf(Coordinates coordinates, int64_t axis, int64_t begin, int64_t end) {
  // Several maxima, so that each comparison need not wait for the one before.
  uint64_t largest[4] = {};
  const auto at = [=](int64_t i) { return static_cast<uint64_t>(coordinates.Row(i)[axis]); };
  for (; begin + 4 <= end; begin += 4) {
    for (int i = 0; i < 4; ++i) largest[i] = std::max(largest[i], at(begin + i));
  }
  for (; begin < end; ++begin) largest[0] = std::max(largest[0], at(begin));
  return *std::max_element(largest, largest + 4);
}

// An entry's key is its coordinates side by side, each in the bits that the largest needs. It may
// be of any length, and is sorted in words of as many bits as Group takes.
class Keys {
 public:
  Keys(Coordinates coordinates, const std::vector<KeyAxis>& axes) : coordinates_(coordinates) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      fields_.push_back({axis->column, bits_});
      bits_ += BitsOf(axis->largest);
    }
  }

  int64_t words() const { return CeilDiv(bits_, kWordBits); }
  int64_t Limit(int64_t word) const {
    return int64_t{1} << std::min(kWordBits, bits_ - word * kWordBits);
  }

  // That word of every key. Word 0 is the least significant.
  Buffer<int64_t> Word(int64_t word, const Threads& threads) const {
    Buffer<int64_t> keys(coordinates_.rows);
    threads.RunRanges(coordinates_.rows, kEntriesPerTask, [&](int64_t begin, int64_t end) {
      std::fill(&keys[begin], &keys[begin] + (end - begin), 0);
      for (const Field& field : fields_) {
        Insert(field.column, field.offset - word * kWordBits, begin, end, keys.data());
      }
    });
    return keys;
  }

 private:
  static constexpr int64_t kWordBits = __builtin_ctzll(kMaxKeyLimit);

  struct Field {
    int64_t column;
    int64_t offset;  // Of its lowest bit in the key.
  };

  void Insert(int64_t column, int64_t shift, int64_t begin, int64_t end, int64_t* keys) const {
    if (shift >= kWordBits || shift <= -64) return;
    const Coordinates coordinates = coordinates_;  // A local copy stays in registers.
    const int64_t up = std::max<int64_t>(shift, 0);
    const int64_t down = std::max<int64_t>(-shift, 0);
    for (int64_t i = begin; i < end; ++i) {
      const auto coordinate = static_cast<uint64_t>(coordinates.Row(i)[column]);
      keys[i] |= static_cast<int64_t>((coordinate >> down << up) & (kMaxKeyLimit - 1));
    }
  }

  Coordinates coordinates_;
  std::vector<Field> fields_;
  int64_t bits_ = 0;
};

// Marks those of the entries [begin, end) that differ from the one before them, in `order` or else
// as they lie. Returns false if one sorts before it.
bool MarkStarts(const Coordinates coordinates, const std::vector<KeyAxis>& axes,
                const Position* order, int64_t begin, int64_t end, uint8_t* starts) {
  std::fill(starts + begin, starts + end, 0);
  if (begin == 0) starts[begin++] = 1;
  for (const KeyAxis axis : axes) {
    const auto at = [&](int64_t i) {
      return coordinates.Row(order ? order[i].position : i)[axis.column];
    };
    for (int64_t i = begin, previous = at(begin - 1); i < end; ++i) {
      const int64_t coordinate = at(i);
      // An axis decides only where all before it are equal.
      if (!starts[i] & (coordinate < previous)) return false;
      starts[i] |= coordinate != std::exchange(previous, coordinate);
    }
  }
  return true;
}

// Finds the runs of equal keys, if the entries are sorted.
std::optional<Groups<Position>> FindRuns(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                                         const Position* order, const Threads& threads) {
  const int64_t size = coordinates.rows;
  const Buffer<uint8_t> starts(size);
  std::vector<int64_t> first_group(1 + CeilDiv(size, kEntriesPerTask));
  std::atomic<bool> sorted = true;
  threads.RunRanges(size, kEntriesPerTask, [&](int64_t begin, int64_t end) {
    if (sorted && MarkStarts(coordinates, axes, order, begin, end, starts.data())) {
      first_group[1 + begin / kEntriesPerTask] =
          std::accumulate(starts.data() + begin, starts.data() + end, 0);
    } else {
      sorted = false;
    }
  });
  if (!sorted) return std::nullopt;
  std::partial_sum(first_group.begin(), first_group.end(), first_group.begin());

  Buffer<int64_t> offsets(first_group.back() + 1);
  offsets[first_group.back()] = size;
  threads.RunRanges(size, kEntriesPerTask, [&](int64_t begin, int64_t /*end*/) {
    int64_t* next = &offsets[first_group[begin / kEntriesPerTask]];
    const int64_t* const last = &offsets[first_group[begin / kEntriesPerTask + 1]];
    // Each entry is overwritten unless it is a start, which spares an unpredictable branch.
    for (const uint8_t* is_start = &starts[begin]; next < last; next += *is_start++)
      *next = begin++;
  });
  return Groups<Position>{first_group.back(), {}, std::move(offsets), {}};
}

// Entries in the order of an earlier sort, keyed by the next word.
struct Reordered {
  const Position* order;
  const int64_t* keys;
  int64_t count;

  int64_t size() const { return count; }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    for (int64_t i = begin; i < end; ++i) emit(keys[order[i].position], order[i]);
  }
};

Groups<Position> OneGroup(int64_t size) {
  Buffer<int64_t> offsets(2);
  offsets[0] = 0;
  offsets[1] = size;
  return {1, {}, std::move(offsets), {}};
}

}  // namespace

std::vector<uint64_t> LargestCoordinates(Coordinates coordinates, const Threads& threads) {
  const int64_t rank = coordinates.width;
  std::vector<uint64_t> largest(rank * (1 + CeilDiv(coordinates.rows, kEntriesPerTask)));
  threads.RunRanges(coordinates.rows, kEntriesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t axis = 0; axis < rank; ++axis) {
      largest[begin / kEntriesPerTask * rank + axis] = LargestOf(coordinates, axis, begin, end);
    }
  });
  for (size_t i = rank; i < largest.size(); ++i) {
    largest[i % rank] = std::max(largest[i % rank], largest[i]);
  }
  largest.resize(rank);
  return largest;
}

Groups<Position> GroupByCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                                    const Threads& threads) {
  const int64_t size = coordinates.rows;
  if (size == 0 && !axes.empty()) return {};
  const Keys keys(coordinates, axes);
  if (keys.words() == 0) return OneGroup(size);
  if (auto runs = FindRuns(coordinates, axes, nullptr, threads)) return *std::move(runs);

  Buffer<int64_t> word = keys.Word(0, threads);
  Groups<Position> groups = GroupPositions(Ids(word.data()), size, keys.Limit(0), threads);
  if (keys.words() == 1) return groups;

  Buffer<Position> order = std::move(groups.items);
  for (int64_t next = 1; next < keys.words(); ++next) {
    word = keys.Word(next, threads);
    const Reordered source{order.data(), word.data(), size};
    order = Group<Position>(source, keys.Limit(next), threads).items;
  }
  groups = FindRuns(coordinates, axes, order.data(), threads).value_or(Groups<Position>{});
  groups.items = std::move(order);
  return groups;
}

void WriteGroupCoordinates(Coordinates coordinates, const std::vector<KeyAxis>& axes,
                           const Groups<Position>& groups, Matrix<int64_t> output,
                           const Threads& threads) {
  threads.RunRanges(groups.count, kEntriesPerTask, [&](int64_t begin, int64_t end) {
    if (static_cast<int64_t>(axes.size()) < output.width) {
      std::fill(output.Row(begin), output.Row(end), 0);
    }
    // Local copies stay in registers across the stores.
    const Coordinates from = coordinates;
    const Matrix<int64_t> to = output;
    const int64_t* offsets = groups.offsets.data();
    const Position* order = groups.items.data();
    for (const KeyAxis axis : axes) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t entry = order ? order[offsets[group]].position : offsets[group];
        to.Row(group)[axis.output_column] = from.Row(entry)[axis.column];
      }
    }
  });
}

void WriteGroupOfEntries(const Groups<Position>& groups, int32_t* group_of,
                         const Threads& threads) {
  if (groups.count == 0) return;
  const Splits splits = groups.splits();
  const int64_t* offsets = groups.offsets.data();
  const Position* order = groups.items.data();
  threads.RunRanges(splits.positions(), kEntriesPerTask, [=](int64_t begin, int64_t end) {
    const int64_t first = splits.GroupOf(begin);
    const int64_t last = splits.GroupOf(end - 1);
    if (!order && first == last) return std::fill(group_of + begin, group_of + end, first);
    // Groups are counted by their marks: a loop over each one's entries would end unpredictably.
    uint8_t starts[kEntriesPerTask];
    std::fill_n(starts, end - begin, 0);
    for (int64_t group = first + 1; group <= last; ++group) starts[offsets[group] - begin] = 1;
    for (int64_t i = begin, group = first; i < end; ++i) {
      group += starts[i - begin];
      group_of[order ? order[i].position : i] = static_cast<int32_t>(group);
    }
  });
}

}  // namespace tf_embeddingbag::cpu
