// A hash map from any int64 key to a number.
//
// It stands in for Abseil's flat_hash_map, which takes twice as long over a prefetched batch (it
// reads two cache lines for a key), and which is left corrupt if memory runs out while it grows.

#ifndef KERNELS_TABLE_KEY_INDEX_H_
#define KERNELS_TABLE_KEY_INDEX_H_

#include <array>
#include <cstdint>

#include "kernels/cpu/runtime/memory.h"
#include "kernels/table/keys.h"
#include "kernels/table/pages.h"

namespace tf_embeddingbag::dynamic {

inline constexpr int64_t kAbsent = -1;

// Linear probing, without tombstones. Values are in [0, kMaxCount].
class KeyIndex {
 public:
  KeyIndex();

  int64_t size() const;
  int64_t bytes() const;

  // Returns kAbsent if the key has no value.
  int64_t Find(int64_t key) const { return FindHash(SaltedHash(key)); }

  // Calls visit(i, Find(key_at(i))) for each i below `count`, and prefetches for those to come.
  template <typename KeyAt, typename Visit>
  void FindEach(int64_t count, KeyAt key_at, Visit visit) const {
    constexpr int64_t kAhead = 32;
    uint64_t hashes[kAhead];
    for (int64_t i = 0; i < count + kAhead; ++i) {
      uint64_t& hash = hashes[i % kAhead];
      if (i >= kAhead) visit(i - kAhead, FindHash(hash));
      if (i >= count) continue;
      hash = SaltedHash(key_at(i));
      const Segment& segment = segments_[hash % kSegments];
      const Cell* window = segment.cells() + segment.Home(hash);
      cpu::PrefetchLine(window);
      cpu::PrefetchLine(reinterpret_cast<const char*>(window + kWindow) - 1);
    }
  }

  // Makes room, so that setting these keys cannot fail. Throws std::bad_alloc, and loses nothing.
  void Reserve(const int64_t* keys, int64_t count);

  // Without room, throws as Reserve does.
  void Set(int64_t key, int64_t value);
  void Erase(int64_t key);

 private:
  // Segments grow at different sizes. A pause is then short, and memory grows smoothly.
  static constexpr int kSegments = 8;

  // Nine keys in ten lie within this many cells of their home. A segment ends with as many vacant
  // ones, so that a window never wraps.
  static constexpr int kWindow = 4;

  // The hash stands for its key, being a bijection.
  struct [[gnu::packed]] Cell {
    uint64_t hash;
    uint32_t value_plus_one;  // Zero in a vacant cell.
  };

  struct Segment {
    Segment() = default;
    explicit Segment(int64_t min_capacity);

    Cell* cells() const { return pages.As<Cell>(); }
    // Ascends with the hash, so growing is one sweep through memory.
    uint64_t Home(uint64_t hash) const { return (hash >> 32) * capacity >> 32; }
    uint64_t After(uint64_t place) const { return place + 1 == capacity ? 0 : place + 1; }

    // The cell that has the hash, or else the vacant one where it belongs.
    Cell& Probe(uint64_t hash) const {
      uint64_t place = Home(hash);
      while (cells()[place].hash != hash && cells()[place].value_plus_one != 0) {
        place = After(place);
      }
      return cells()[place];
    }

    void MakeRoom(int64_t more);

    Pages pages;
    uint64_t capacity = 0;
    int64_t size = 0;
  };

  int64_t FindHash(uint64_t hash) const {
    const Segment& segment = segments_[hash % kSegments];
    const Cell* window = segment.cells() + segment.Home(hash);
    uint32_t found = 0;  // Without a branch: how far a key lies is too random to predict.
    for (int i = 0; i < kWindow; ++i) {
      found |= window[i].value_plus_one & -static_cast<uint32_t>(window[i].hash == hash);
    }
    return int64_t{found != 0 ? found : segment.Probe(hash).value_plus_one} - 1;
  }

  std::array<Segment, kSegments> segments_;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_KEY_INDEX_H_
