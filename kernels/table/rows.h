// The rows of a table, found by key. They are packed without gaps, so kernels see plain matrices.

#ifndef KERNELS_TABLE_ROWS_H_
#define KERNELS_TABLE_ROWS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/key_index.h"
#include "kernels/table/pages.h"
#include "kernels/table/row_type.h"
#include "kernels/table/strings.h"

namespace tf_embeddingbag::dynamic {

// Keys or rows in one task.
inline constexpr int64_t kKeysPerTask = 4096;

struct Counters {
  uint32_t last_step;
  uint32_t occurrences : 31;
  uint32_t changed : 1;  // Whether the table has listed its key since the last delta.
};

// One value of an optimizer's state, for every row.
struct SlotType {
  static constexpr int kMaxNameBytes = 28;

  std::string name;
  int64_t width = 0;
  double initial = 0;
};

class Rows {
 public:
  // The values, or a slot.
  struct Column {
    char* At(int64_t row) const { return pages.As<char>() + row * type.Bytes(); }

    RowType type;
    Pages pages;
  };
  struct Slot : Column {
    std::string name;
    double initial;
  };

  explicit Rows(RowType type) : values_{type, {}} {}

  int64_t size() const { return size_; }
  const KeyIndex& index() const { return index_; }
  const int64_t* keys() const { return keys_.As<int64_t>(); }
  Counters& counters(int64_t row) const { return counters_.As<Counters>()[row]; }
  const Column& values() const { return values_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const Strings& strings() const { return strings_; }
  Strings& strings() { return strings_; }
  int64_t bytes() const;

  // Each key's row, or kAbsent.
  cpu::Buffer<int64_t> FindAll(const int64_t* keys, int64_t count,
                               const cpu::Threads& threads) const;

  // Makes room for these keys and for one spare row after them. Rows may move. Throws
  // std::bad_alloc, and loses nothing.
  void Reserve(const int64_t* keys, int64_t count);

  // Adds a key that is absent and has room. Its counters are zero, and its columns are not set.
  int64_t Append(int64_t key);
  void ResetSlots(int64_t begin, int64_t end) const;

  // The last row takes its place.
  void Remove(int64_t row);

  // Null if there is none.
  const Slot* FindSlot(const SlotType& type) const;
  // The slot of this name, which is added if there is none.
  const Slot& SlotFor(const SlotType& type);

 private:
  KeyIndex index_;
  Pages keys_;
  Pages counters_;
  Column values_;
  std::vector<Slot> slots_;
  Strings strings_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_ROWS_H_
