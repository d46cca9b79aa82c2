#include "kernels/table/evicted.h"

#include <cstdint>

#include "kernels/table/key_index.h"

namespace tf_embeddingbag::dynamic {

int64_t EvictedCounts::bytes() const {
  return static_cast<int64_t>(entries_.capacity() * sizeof(Entry)) + places_.bytes();
}

int64_t EvictedCounts::CountOf(int64_t key) const {
  const int64_t place = places_.Find(key);
  return place == kAbsent ? 0 : entries_[place].occurrences;
}

void EvictedCounts::Remember(Entry entry) {
  if (entry.occurrences == 0) return;
  const int64_t key = entry.key;
  places_.Reserve(&key, 1);
  if (entries_.size() == entries_.capacity()) entries_.reserve(16 + entries_.size() * 3 / 2);
  Recall(key);
  places_.Set(key, static_cast<int64_t>(entries_.size()));
  entries_.push_back(entry);
}

int64_t EvictedCounts::Recall(int64_t key) {
  const int64_t place = entries_.empty() ? kAbsent : places_.Find(key);
  if (place == kAbsent) return 0;
  const int64_t occurrences = entries_[place].occurrences;
  places_.Erase(key);
  entries_[place] = entries_.back();
  entries_.pop_back();
  if (place < static_cast<int64_t>(entries_.size())) places_.Set(entries_[place].key, place);
  return occurrences;
}

void EvictedCounts::Halve() {
  // Backwards, because the last entry takes the place of one that goes.
  for (auto place = static_cast<int64_t>(entries_.size()) - 1; place >= 0; --place) {
    entries_[place].occurrences /= 2;
    if (entries_[place].occurrences == 0) Recall(entries_[place].key);
  }
}

}  // namespace tf_embeddingbag::dynamic
