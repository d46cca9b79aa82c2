// One shard of a dynamic table: its rows, and the rules by which keys come and go.

#ifndef KERNELS_TABLE_TABLE_H_
#define KERNELS_TABLE_TABLE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/evicted.h"
#include "kernels/table/key_index.h"
#include "kernels/table/keys.h"
#include "kernels/table/ranking.h"
#include "kernels/table/row_type.h"
#include "kernels/table/rows.h"
#include "kernels/table/sketch.h"

namespace tf_embeddingbag::dynamic {

// These numbers are stored in files.
enum class KeyKind : uint8_t { kInt64 = 0, kInt32 = 1, kFingerprint = 2 };

struct Options {
  RowType type;
  KeyKind key_kind = KeyKind::kInt64;
  PartRange parts;
  FirstValues first_values;
  bool unseen_is_zero = false;
  int64_t max_size = 0;  // Zero for no limit, and likewise for expire_after.
  Score evict = Score::kRecency;
  int64_t expire_after = 0;
  int admit_after = 1;
};

// Where a table stands in a chain of deltas: the last that it took, and the last that it gave.
struct Stamps {
  static constexpr int64_t kNone = -1;
  static constexpr int64_t kUnrecorded = -2;  // It was loaded from version 1 of the format.

  int64_t applied = kNone;
  int64_t exported = kNone;
};

// The keys that have come and gone, and those that lookups did not find. This layout is stored in
// files.
struct Tally {
  uint64_t admitted = 0;
  uint64_t evicted = 0;
  uint64_t expired = 0;
  mutable uint64_t unseen = 0;  // Readers add to it together, so it is read with Table::tally.
};

// What a table knows of its past, apart from its rows.
struct History {
  Sketch sketch;
  EvictedCounts evicted;
  uint32_t step = 0;
  uint64_t unfaded = 0;  // The occurrences since counts were last halved.
  Stamps stamps;
  Tally tally;
};

// All that is saved.
struct Contents {
  explicit Contents(RowType type) : rows(type) {}

  Rows rows;
  History history;
  int64_t seed = 0;
};

struct Keys {
  const int64_t* data = nullptr;
  int64_t size = 0;
};

// What a copy needs in order to catch up.
struct Changes {
  bool is_everything = false;
  std::vector<int64_t> rows;
  std::vector<int64_t> removed_keys;
};

// Const methods may run together, and the others need the table to themselves. After a
// std::bad_alloc the table is whole.
class Table {
 public:
  explicit Table(const Options& options);

  const Options& options() const { return options_; }
  const Rows& rows() const { return rows_; }
  const History& history() const { return history_; }

  Tally tally() const;
  int64_t bytes() const;
  // How often training has met the key, as far as the table remembers.
  int64_t OccurrencesOf(int64_t key) const;

  void WriteUnseen(int64_t key, void* row) const;
  void CountUnseen(int64_t count) const;

  // Removes some keys, and then sets the rows of others. Of equal keys the last counts, and a row
  // that exists keeps its slots.
  void Edit(Keys removed, Keys keys, const char* values, const cpu::Threads& threads);
  // As a removal, but their counts stay.
  void Evict(Keys keys);
  void Replace(Contents contents);
  void SetStamps(Stamps stamps) { history_.stamps = stamps; }
  void SetSeed(int64_t seed) { options_.first_values.seed = seed; }

  // For the backward pass. Null `occurrences` are all ones.
  void Count(Keys keys, const int64_t* occurrences);

  // With `waits`, a key without a row gets its string if a coming step admits it.
  void KeepStrings(Keys keys, const std::function<std::string_view(int64_t)>& string_at,
                   bool waits);

  // A step of training is BeginStep, an update of the rows that it returns, and EndStep. A key that
  // is not admitted gets the spare row, rows().size(). Unless they are null, `occurrences` are
  // counted too, and the keys are distinct.
  cpu::Buffer<int64_t> BeginStep(Keys keys, const int64_t* occurrences,
                                 const std::vector<SlotType>& slots, const cpu::Threads& threads);
  void* SlotData(const SlotType& slot) { return rows_.SlotFor(slot).At(0); }
  void EndStep();

  // Since ForgetChanges, or everything if those are not known.
  Changes ListChanges(bool wants_everything) const;
  void ForgetChanges();

 private:
  void AdmitCounted(const std::vector<int64_t>& keys);
  void TakePendingCounts(int64_t first_new_row);
  void AppendAbsent(const std::vector<int64_t>& keys);
  void AddOccurrences(int64_t row, int64_t more);
  void Touch(const int64_t* rows, int64_t count, int64_t first_new_row,
             const int64_t* occurrences = nullptr);
  int64_t Append(int64_t key, int64_t occurrences = 0);
  int64_t Capacity() const;
  void KeepLimits();
  void EvictRow(int64_t row);
  void BoundEvictedCounts();
  void RemoveRow(int64_t row);
  void NoteChange(int64_t row);

  Options options_;
  Rows rows_;
  History history_;
  // The occurrences of absent keys, on their way from the backward pass to the update.
  KeyIndex pending_;
  Ranking by_recency_{Score::kRecency};
  Ranking by_frequency_{Score::kFrequency};
  // Those that were set, trained or removed since the last delta, if they are known.
  std::optional<std::vector<int64_t>> changed_keys_;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_TABLE_H_
