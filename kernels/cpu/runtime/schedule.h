// Cuts groups of entries into tasks of about equal work.

#ifndef KERNELS_CPU_RUNTIME_SCHEDULE_H_
#define KERNELS_CPU_RUNTIME_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "kernels/core/views.h"

namespace tf_embeddingbag::cpu {

// No task has more entries than this, nor more groups.
inline constexpr int kMaxTaskSize = 2048;

// Either some whole groups, or one piece of a long group.
struct Task {
  int64_t first_group;
  int groups;
  int64_t begin;  // The entries are [begin, end).
  int64_t end;
  int64_t piece;  // Numbered across all long groups. Negative for whole groups.

  bool IsPiece() const { return piece >= 0; }
};

// A group too long for one task. The results of its pieces are joined in order.
struct LongGroup {
  int64_t group;
  int64_t first_piece;
  int64_t end_piece;
};

// Depends on the input alone, so that sums are rounded alike at any thread count.
struct Schedule {
  Schedule(Splits splits, int64_t row_bytes);

  std::vector<Task> tasks;
  std::vector<LongGroup> long_groups;
  int64_t pieces = 0;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_SCHEDULE_H_
