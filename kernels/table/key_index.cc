#include "kernels/table/key_index.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/table/keys.h"
#include "kernels/table/pages.h"

namespace tf_embeddingbag::dynamic {
namespace {

// Segments are between half and this full, so a key costs about 19 bytes.
constexpr double kMaxLoad = 0.75;
constexpr double kGrowth = 1.4;

}  // namespace

KeyIndex::KeyIndex() {
  // Spread over one step of growth.
  for (int i = 0; i < kSegments; ++i) segments_[i] = Segment(240 + 12 * i);
}

int64_t KeyIndex::size() const {
  int64_t total = 0;
  for (const Segment& segment : segments_) total += segment.size;
  return total;
}

int64_t KeyIndex::bytes() const {
  int64_t total = 0;
  for (const Segment& segment : segments_) total += segment.pages.bytes();
  return total;
}

void KeyIndex::Reserve(const int64_t* keys, int64_t count) {
  std::array<int64_t, kSegments> more{};
  for (int64_t i = 0; i < count; ++i) ++more[SaltedHash(keys[i]) % kSegments];
  for (int i = 0; i < kSegments; ++i) segments_[i].MakeRoom(more[i]);
}

void KeyIndex::Set(int64_t key, int64_t value) {
  const uint64_t hash = SaltedHash(key);
  Segment& segment = segments_[hash % kSegments];
  if (segment.Probe(hash).value_plus_one == 0) {
    segment.MakeRoom(1);
    ++segment.size;
  }
  segment.Probe(hash) = {hash, static_cast<uint32_t>(value + 1)};
}

void KeyIndex::Erase(int64_t key) {
  const uint64_t hash = SaltedHash(key);
  Segment& segment = segments_[hash % kSegments];
  Cell* cells = segment.cells();
  uint64_t hole = &segment.Probe(hash) - cells;
  if (cells[hole].value_plus_one == 0) return;
  // Each later cell of the run moves into the hole, unless that would put it before its home.
  for (uint64_t next = segment.After(hole); cells[next].value_plus_one != 0;
       next = segment.After(next)) {
    // Unsigned, these differences are in the order of the distances back around the ring.
    if (next - segment.Home(cells[next].hash) >= next - hole) {
      cells[std::exchange(hole, next)] = cells[next];
    }
  }
  cells[hole] = {};
  --segment.size;
}

KeyIndex::Segment::Segment(int64_t min_capacity)
    : pages((min_capacity + kWindow) * int64_t{sizeof(Cell)}),
      capacity(pages.bytes() / sizeof(Cell) - kWindow) {}

void KeyIndex::Segment::MakeRoom(int64_t more) {
  auto needed = static_cast<double>(capacity);
  if (size + more <= needed * kMaxLoad) return;
  while (size + more > needed * kMaxLoad) needed *= kGrowth;
  Segment grown(static_cast<int64_t>(needed) + 1);
  std::for_each(cells(), cells() + capacity, [&](const Cell& cell) {
    if (cell.value_plus_one != 0) grown.Probe(cell.hash) = cell;
  });
  grown.size = size;
  *this = std::move(grown);
}

}  // namespace tf_embeddingbag::dynamic
