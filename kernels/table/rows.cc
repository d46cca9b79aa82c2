#include "kernels/table/rows.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/pages.h"

namespace tf_embeddingbag::dynamic {

int64_t Rows::bytes() const {
  int64_t row_bytes = sizeof(int64_t) + sizeof(Counters) + values_.type.Bytes();
  for (const Slot& slot : slots_) row_bytes += slot.type.Bytes();
  return size_ * row_bytes + index_.bytes() + strings_.bytes();
}

cpu::Buffer<int64_t> Rows::FindAll(const int64_t* keys, int64_t count,
                                   const cpu::Threads& threads) const {
  cpu::Buffer<int64_t> rows(count);
  threads.RunRanges(count, kKeysPerTask, [&](int64_t begin, int64_t end) {
    index_.FindEach(
        end - begin, [from = keys + begin](int64_t i) { return from[i]; },
        [to = rows.data() + begin](int64_t i, int64_t row) { to[i] = row; });
  });
  return rows;
}

void Rows::Reserve(const int64_t* keys, int64_t count) {
  if (size_ + count > kMaxCount) throw std::bad_alloc();
  index_.Reserve(keys, count);
  if (size_ + count < capacity_) return;
  // Growing is cheap, so it can be by little.
  const int64_t capacity = std::max(size_ + count + 1, capacity_ + capacity_ / 8);
  keys_.Reserve(capacity * int64_t{sizeof(int64_t)});
  counters_.Reserve(capacity * int64_t{sizeof(Counters)});
  values_.pages.Reserve(capacity * values_.type.Bytes());
  for (Slot& slot : slots_) slot.pages.Reserve(capacity * slot.type.Bytes());
  capacity_ = capacity;
}

int64_t Rows::Append(int64_t key) {
  index_.Set(key, size_);
  keys_.As<int64_t>()[size_] = key;
  counters(size_) = {};
  return size_++;
}

void Rows::ResetSlots(int64_t begin, int64_t end) const {
  for (const Slot& slot : slots_) slot.type.Fill(slot.initial, end - begin, slot.At(begin));
}

void Rows::Remove(int64_t row) {
  index_.Erase(keys()[row]);
  const int64_t last = --size_;
  strings_.Remove(row, last);
  if (row == last) return;
  index_.Set(keys()[last], row);
  keys_.As<int64_t>()[row] = keys()[last];
  counters(row) = counters(last);
  std::memcpy(values_.At(row), values_.At(last), values_.type.Bytes());
  for (const Slot& slot : slots_) std::memcpy(slot.At(row), slot.At(last), slot.type.Bytes());
}

const Rows::Slot* Rows::FindSlot(const SlotType& type) const {
  for (const Slot& slot : slots_) {
    if (slot.name == type.name && slot.type.width == type.width) return &slot;
  }
  return nullptr;
}

const Rows::Slot& Rows::SlotFor(const SlotType& type) {
  if (const Slot* found = FindSlot(type)) {
    slots_[found - slots_.data()].initial = type.initial;
    return *found;
  }
  const RowType slot_type = values_.type.Slot(type.width);
  Slot slot{{slot_type, Pages(capacity_ * slot_type.Bytes())}, type.name, type.initial};
  slot_type.Fill(type.initial, size_, slot.At(0));
  return slots_.emplace_back(std::move(slot));
}

}  // namespace tf_embeddingbag::dynamic
