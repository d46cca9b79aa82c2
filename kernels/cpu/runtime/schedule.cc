#include "kernels/cpu/runtime/schedule.h"

#include <algorithm>
#include <cstdint>

#include "kernels/core/views.h"

namespace tf_embeddingbag::cpu {
namespace {

// A task may pass over its rows more than once, so they should stay in the L2 cache.
constexpr int64_t kTaskBytes = 512 << 10;
// Bounds the scratch for the pieces of long groups to a small fraction of ids × width.
constexpr int64_t kMinTaskSize = 256;

// The largest end for which the groups [first, end), counting 1 for each group and 1 for each
// entry, fit the budget. At least one group is taken.
int64_t EndOfTask(Splits splits, int64_t first, int64_t budget) {
  const int64_t limit = splits[first] + first + budget;
  int64_t low = first + 1;
  for (int64_t high = std::min(splits.groups(), first + budget); low < high;) {
    const int64_t middle = high - (high - low) / 2;
    if (splits[middle] + middle <= limit) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace

Schedule::Schedule(Splits splits, int64_t row_bytes) {
  const int64_t budget =
      std::clamp<int64_t>(kTaskBytes / std::max<int64_t>(row_bytes, 1), kMinTaskSize, kMaxTaskSize);
  for (int64_t group = 0; group < splits.groups();) {
    if (splits.Length(group) <= budget) {
      const int64_t end = EndOfTask(splits, group, budget);
      tasks.push_back({group, static_cast<int>(end - group), splits[group], splits[end], -1});
      group = end;
      continue;
    }
    const int64_t first_piece = pieces;
    for (int64_t begin = splits[group], end = splits[group + 1]; begin < end; begin += budget) {
      tasks.push_back({group, 1, begin, std::min(end, begin + budget), pieces++});
    }
    long_groups.push_back({group++, first_piece, pieces});
  }
}

}  // namespace tf_embeddingbag::cpu
