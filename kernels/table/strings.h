// The strings whose fingerprints are a table's keys. A table that keeps none pays nothing.

#ifndef KERNELS_TABLE_STRINGS_H_
#define KERNELS_TABLE_STRINGS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/table/keys.h"

namespace tf_embeddingbag::dynamic {

// All but Remove and ForgetWaiting can throw std::bad_alloc.
class Strings {
 public:
  // Null if the row has none.
  const std::string* Of(int64_t row) const;
  int64_t bytes() const;

  // Unless the row has one.
  void Set(int64_t row, std::string_view text);

  // The row `last` takes its place.
  void Remove(int64_t row, int64_t last);

  // For a key without a row, between its gradient and the step that may admit it.
  void Wait(int64_t key, std::string_view text) { waiting_.try_emplace(key, text); }
  // Gives the rows [begin, end) the strings that wait for their keys.
  void Attach(const int64_t* keys, int64_t begin, int64_t end);
  // If more than `limit` do.
  void ForgetWaiting(size_t limit);

 private:
  struct Hash {
    size_t operator()(int64_t key) const { return SaltedHash(key); }
  };
  using Waiting = std::unordered_map<int64_t, std::string, Hash>;

  std::vector<std::optional<std::string>> by_row_;  // It ends early where later rows have none.
  int64_t characters_ = 0;
  Waiting waiting_;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_STRINGS_H_
