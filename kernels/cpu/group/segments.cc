#include "kernels/cpu/group/segments.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "kernels/core/views.h"
#include "kernels/cpu/group/entries.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {
namespace {

constexpr int64_t kEntriesPerTask = 16384;

struct PositionSource {
  Segments segments;

  int64_t size() const { return segments.size; }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    for (int64_t i = begin; i < end; ++i)
      emit(segments.ids[i], Position{0, static_cast<int32_t>(i)});
  }
};

// Negative where the coordinates are outside the shape.
int64_t BagOf(const int64_t* coordinates, const int64_t* shape, int64_t rank) {
  int64_t bag = 0;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (coordinates[axis] < 0 || coordinates[axis] >= shape[axis]) return -1;
    if (axis < rank - 1) bag = bag * shape[axis] + coordinates[axis];
  }
  return bag;
}

}  // namespace

Groups<Position> GroupPositions(Ids ids, int64_t size, int64_t limit, const Threads& threads) {
  return Group<Position>(PositionSource{{ids, size, limit}}, limit, threads);
}

bool Segments::WriteRowSplits(int64_t* row_splits) const {
  const Segments self = *this;  // A local copy stays in registers across the stores.
  std::fill_n(row_splits, count + 1, 0);
  // Sorted ids need no counting, in which each increment would wait for the one before.
  bool sorted = true;
  for (int64_t i = 0, previous = 0; i < self.size && sorted; ++i) {
    const int64_t segment = self.ids[i];
    row_splits[segment + 1] = i + 1;
    sorted = previous <= segment;
    previous = segment;
  }
  if (sorted) {
    for (int64_t i = 0; i < self.count; ++i) {
      row_splits[i + 1] = std::max(row_splits[i + 1], row_splits[i]);
    }
    return true;
  }
  std::fill_n(row_splits, count + 1, 0);
  for (int64_t i = 0; i < self.size; ++i) ++row_splits[self.ids[i] + 1];
  for (int64_t i = 0; i < self.count; ++i) row_splits[i + 1] += row_splits[i];
  return false;
}

void Segments::WriteOrder(int64_t* order, const Threads& threads) const {
  const auto groups = GroupPositions(ids, size, count, threads);
  for (int64_t i = 0; i < size; ++i) order[i] = groups.items[i].position;
}

bool NumberBags(Matrix<const int64_t> coordinates, const int64_t* shape, int32_t* bags,
                const Threads& threads) {
  std::atomic<bool> valid = true;
  threads.RunRanges(coordinates.rows, kEntriesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      bags[i] = static_cast<int32_t>(BagOf(coordinates.Row(i), shape, coordinates.width));
      if (bags[i] < 0) valid = false;
    }
  });
  return valid;
}

void OrderByLastAxis(Matrix<const int64_t> coordinates, Splits splits, int64_t* order,
                     const Threads& threads) {
  const auto is_before = [coordinates](int64_t first, int64_t second) {
    const int64_t last = coordinates.width - 1;
    return coordinates.Row(first)[last] < coordinates.Row(second)[last];
  };
  threads.RunRanges(splits.groups(), BagsPerTask(splits), [&](int64_t begin, int64_t end) {
    for (int64_t bag = begin; bag < end; ++bag) {
      int64_t* first = order + splits[bag];
      int64_t* last = order + splits[bag + 1];
      if (!std::is_sorted(first, last, is_before)) std::stable_sort(first, last, is_before);
    }
  });
}

bool FirstColumnAscends(Matrix<const int64_t> coordinates, const Threads& threads) {
  std::atomic<bool> ascends = coordinates.rows == 0 || *coordinates.Row(0) >= 0;
  threads.RunRanges(coordinates.rows, kEntriesPerTask,
                    [&, coordinates](int64_t begin, int64_t end) {
                      bool descends = false;
                      for (int64_t i = std::max<int64_t>(begin, 1); i < end; ++i) {
                        descends |= *coordinates.Row(i) < *coordinates.Row(i - 1);
                      }
                      if (descends) ascends = false;
                    });
  return ascends;
}

void SplitByFirstColumn(Matrix<const int64_t> coordinates, int64_t count, int64_t* row_splits,
                        const Threads& threads) {
  threads.RunRanges(coordinates.rows, kEntriesPerTask, [=](int64_t begin, int64_t end) {
    int64_t row = begin > 0 ? *coordinates.Row(begin - 1) + 1 : 0;
    for (int64_t i = begin; i < end; ++i) {
      for (const int64_t own = *coordinates.Row(i); row <= own; ++row) row_splits[row] = i;
    }
  });
  row_splits[count] = coordinates.rows;
}

bool IsInOrder(const int64_t* order, int64_t size, const Threads& threads) {
  std::atomic<bool> in_order = true;
  threads.RunRanges(size, kEntriesPerTask, [&, order](int64_t begin, int64_t end) {
    int64_t differences = 0;
    for (int64_t i = begin; i < end; ++i) differences |= order[i] ^ i;
    if (differences != 0) in_order = false;
  });
  return in_order;
}

void Reorder(const char* values, int element_bytes, const int64_t* order, int64_t size,
             char* reordered, const Threads& threads) {
  threads.RunRanges(size, kEntriesPerTask, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (element_bytes == 4) {
        std::memcpy(reordered + 4 * i, values + 4 * order[i], 4);
      } else {
        std::memcpy(reordered + 8 * i, values + 8 * order[i], 8);
      }
    }
  });
}

}  // namespace tf_embeddingbag::cpu
