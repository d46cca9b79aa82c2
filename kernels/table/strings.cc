#include "kernels/table/strings.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tf_embeddingbag::dynamic {

const std::string* Strings::Of(int64_t row) const {
  if (static_cast<size_t>(row) >= by_row_.size()) return nullptr;
  const std::optional<std::string>& text = by_row_[row];
  return text ? &*text : nullptr;
}

int64_t Strings::bytes() const {
  return characters_ + static_cast<int64_t>(by_row_.capacity() * sizeof(by_row_[0]));
}

void Strings::Set(int64_t row, std::string_view text) {
  if (Of(row) != nullptr) return;
  if (static_cast<size_t>(row) >= by_row_.size()) by_row_.resize(row + 1);
  by_row_[row].emplace(text);
  characters_ += static_cast<int64_t>(text.size());
}

void Strings::Remove(int64_t row, int64_t last) {
  if (static_cast<size_t>(row) >= by_row_.size()) return;
  if (const std::string* text = Of(row)) characters_ -= static_cast<int64_t>(text->size());
  by_row_[row].reset();
  if (static_cast<size_t>(last) >= by_row_.size()) return;
  std::swap(by_row_[row], by_row_.back());
  by_row_.pop_back();
}

void Strings::Attach(const int64_t* keys, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end && !waiting_.empty(); ++row) {
    if (const auto found = waiting_.extract(keys[row])) Set(row, found.mapped());
  }
}

void Strings::ForgetWaiting(size_t limit) {
  if (waiting_.size() > limit) waiting_ = Waiting();
}

}  // namespace tf_embeddingbag::dynamic
