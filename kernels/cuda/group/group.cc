#include "kernels/cuda/group/group.h"

#include <cstdint>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/cuda/runtime/cub.h"
#include "kernels/cuda/runtime/launch.h"

namespace tf_embeddingbag::cuda {
namespace {

struct Tally {
  int64_t groups;
  int64_t positions;
  uint64_t longest;  // Rounded up to a power of two.
};

struct MarkStarts {
  EB_HOST_DEVICE void operator()(int64_t i) const {
    marks[i] = i == 0 || sorted[i] != sorted[i - 1];
  }

  int64_t threads;
  const int64_t* sorted;
  int32_t* marks;
};

struct RecordGroups {
  EB_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t key = sorted[i];
    if (key == limit) return;
    const int64_t group = ordinal[i] - 1;
    if (i == 0 || key != sorted[i - 1]) {
      starts[group] = i;
      keys[group] = key;
      int64_t length = 1;
      while (i + length < threads && sorted[i + length] == key) length *= 2;
      RaiseTo(&tally->longest, length);
    }
    if (i + 1 == threads || sorted[i + 1] == limit) {
      starts[group + 1] = tally->positions = i + 1;
      tally->groups = group + 1;
    }
  }

  int64_t threads;
  const int64_t* sorted;
  int64_t limit;
  int32_t* ordinal;
  int64_t* starts;
  int64_t* keys;
  Tally* tally;
};

}  // namespace

Keys Keys::Of(Ids ids, int64_t size, int64_t limit, Device& device) {
  const Keys keys = Allocate(size, limit, device);
  ForEach(size, device, [=] EB_THREAD(int64_t i) { keys.Set(i, ids[i]); });
  return keys;
}

Pairs Keys::Sort(Device& device) const { return SortPairs(pairs, size, BitWidth(limit), device); }

std::vector<Groups> Group(const std::vector<Keys>& keys, Device& device) {
  const auto count = static_cast<int64_t>(keys.size());
  auto* tallies = device.Scratch<Tally>(count);
  device.Zero(tallies, count);
  std::vector<Groups> groups;
  std::vector<MarkStarts> marks;
  std::vector<RecordGroups> records;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = keys[i].size;
    const Pairs sorted = keys[i].Sort(device);
    const int64_t most = std::min(size, keys[i].limit);
    auto* ordinal = device.Scratch<int32_t>(size);
    auto* starts = device.Scratch<int64_t>(most + 1);
    auto* distinct = device.Scratch<int64_t>(most);
    marks.push_back({size, sorted.keys, ordinal});
    records.push_back({size, sorted.keys, keys[i].limit, ordinal, starts, distinct, tallies + i});
    groups.push_back({{}, sorted.positions, ordinal, starts, distinct});
  }
  LaunchAll(marks, device);
  for (const MarkStarts& mark : marks) AddUpInPlace(mark.marks, mark.threads, device);
  LaunchAll(records, device);

  const std::vector<Tally> found = device.Fetch(tallies, count);
  for (int64_t i = 0; i < count; ++i) {
    groups[i].ranges = {Splits::Ragged(found[i].groups, groups[i].starts), found[i].positions,
                        static_cast<int64_t>(found[i].longest)};
  }
  return groups;
}

}  // namespace tf_embeddingbag::cuda
