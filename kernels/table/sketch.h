// Counts the sightings of keys that have no row yet, in bounded memory.

#ifndef KERNELS_TABLE_SKETCH_H_
#define KERNELS_TABLE_SKETCH_H_

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/table/keys.h"
#include "kernels/table/pages.h"

namespace tf_embeddingbag::dynamic {

// A count-min sketch with conservative updates. Each part of the keys has cells of its own, 31 MB
// in all. When a part is crowded, its counts are halved: single sightings are forgotten after about
// two million other keys, and until then about one key in 500 is admitted early.
class Sketch {
 public:
  static constexpr int kMaxThreshold = 255;

  // Adds sightings. If the key then has `threshold` of them, returns how many and forgets it.
  // Otherwise returns 0.
  int64_t Admit(int64_t key, int64_t sightings, int threshold);

  // At least its sightings, unless they were forgotten.
  int64_t Estimate(int64_t key) const;
  int64_t bytes() const { return pages_.bytes(); }

  // A part's cells that are in use, each as its place × 256 + its count.
  std::vector<uint32_t> Export(int part) const;
  void Import(int part, uint32_t cell);

 private:
  static constexpr int64_t kCells = 1 << 18;  // For each part.

  uint8_t* CellsOf(int part);
  std::array<uint8_t*, 4> CellsOfKey(int64_t key) const;
  void Set(int part, uint8_t& cell, int64_t count);

  Pages pages_;
  std::array<int64_t, kParts> in_use_{};
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_SKETCH_H_
