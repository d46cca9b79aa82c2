#include "kernels/table/sketch.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "kernels/table/keys.h"

namespace tf_embeddingbag::dynamic {
namespace {

uint8_t& LowestOf(const std::array<uint8_t*, 4>& cells) {
  return **std::min_element(cells.begin(), cells.end(), [](auto* a, auto* b) { return *a < *b; });
}

}  // namespace

int64_t Sketch::Admit(int64_t key, int64_t sightings, int threshold) {
  const int part = PartOf(key);
  uint8_t* all = CellsOf(part);
  const std::array<uint8_t*, 4> cells = CellsOfKey(key);
  uint8_t& lowest = LowestOf(cells);
  const int64_t total = lowest + sightings;
  if (total >= threshold) {
    // Emptying one cell is enough, and takes the least from the keys that share the others.
    Set(part, lowest, 0);
    return total;
  }
  for (uint8_t* cell : cells) Set(part, *cell, std::max<int64_t>(*cell, total));
  if (in_use_[part] > kCells / 4) {
    std::for_each(all, all + kCells, [&](uint8_t& cell) { Set(part, cell, cell / 2); });
  }
  return 0;
}

int64_t Sketch::Estimate(int64_t key) const {
  return pages_.bytes() == 0 ? 0 : LowestOf(CellsOfKey(key));
}

std::vector<uint32_t> Sketch::Export(int part) const {
  std::vector<uint32_t> cells;
  for (uint32_t place = 0; static_cast<int64_t>(cells.size()) < in_use_[part]; ++place) {
    if (const uint8_t count = pages_.As<uint8_t>()[part * kCells + place]) {
      cells.push_back(place << 8 | count);
    }
  }
  return cells;
}

void Sketch::Import(int part, uint32_t cell) {
  Set(part, CellsOf(part)[(cell >> 8) % kCells], cell % 256);
}

uint8_t* Sketch::CellsOf(int part) {
  pages_.Reserve(kParts * kCells);
  return pages_.As<uint8_t>() + part * kCells;
}

// They lie in the quarters of one block of 256, so that they are near in memory.
std::array<uint8_t*, 4> Sketch::CellsOfKey(int64_t key) const {
  const uint64_t hash = Scramble(Scramble(key) + 1);
  uint8_t* block =
      pages_.As<uint8_t>() + PartOf(key) * kCells + (hash >> 32) % (kCells / 256) * 256;
  std::array<uint8_t*, 4> cells{};
  for (size_t i = 0; i < cells.size(); ++i) cells[i] = block + 64 * i + (hash >> 6 * i) % 64;
  return cells;
}

void Sketch::Set(int part, uint8_t& cell, int64_t count) {
  in_use_[part] += (count != 0) - (cell != 0);
  cell = static_cast<uint8_t>(count);
}

}  // namespace tf_embeddingbag::dynamic
