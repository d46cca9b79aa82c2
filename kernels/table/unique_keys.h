// Numbers the distinct keys of a batch, so that kernels for matrices can work on their rows.

#ifndef KERNELS_TABLE_UNIQUE_KEYS_H_
#define KERNELS_TABLE_UNIQUE_KEYS_H_

#include <array>
#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/keys.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {

// The order is by part, and so by shard, and then by first occurrence.
class UniqueKeys {
 public:
  UniqueKeys(Keys keys, KeyFilter filter, const cpu::Threads& threads);

  int64_t CountIn(PartRange parts) const { return first_[parts.end] - first_[parts.begin]; }

  // Writes each distinct key with its occurrences, and each position's number or -1 for padding.
  void Write(int64_t* keys, int64_t* occurrences, int32_t* numbers,
             const cpu::Threads& threads) const;

 private:
  struct Item {
    uint32_t key;  // Once the items are in parts, the number within the part.
    int32_t position;
    int64_t value;
  };
  struct Source;

  static int64_t NumberWithinPart(Item* items, int64_t size);

  int64_t positions_;
  cpu::Blocks<Item> parts_;
  std::array<int64_t, kParts + 1> first_{};  // The first number in each part.
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_UNIQUE_KEYS_H_
