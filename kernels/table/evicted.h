// The counts of keys that were evicted for being rare. Without them, a key that is used in every
// step but once could never overtake one that was used twice, long ago.

#ifndef KERNELS_TABLE_EVICTED_H_
#define KERNELS_TABLE_EVICTED_H_

#include <cstdint>
#include <vector>

#include "kernels/table/key_index.h"

namespace tf_embeddingbag::dynamic {

class EvictedCounts {
 public:
  // This layout is stored in files.
  struct [[gnu::packed]] Entry {
    int64_t key;
    uint32_t occurrences;
  };

  const std::vector<Entry>& entries() const { return entries_; }
  int64_t bytes() const;

  // The key's count, or 0.
  int64_t CountOf(int64_t key) const;

  // Throws std::bad_alloc, and then changes nothing.
  void Remember(Entry entry);

  // Returns the key's count, or 0, and forgets it.
  int64_t Recall(int64_t key);

  // Forgets the counts that reach zero.
  void Halve();

 private:
  std::vector<Entry> entries_;
  KeyIndex places_;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_EVICTED_H_
