#include "kernels/table/table.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <new>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/key_index.h"
#include "kernels/table/ranking.h"
#include "kernels/table/rows.h"

namespace tf_embeddingbag::dynamic {
namespace {

// Gradients that are never applied leave their counts and strings pending. Past this many keys
// they are dropped.
constexpr int64_t kMaxPendingKeys = 1 << 22;
// So many strings may outlast a step, since some may be for the step of another worker.
constexpr int64_t kMaxStringsAfterStep = 1 << 16;
// A list of changed keys may be this much longer than twice the table before it is given up.
constexpr int64_t kSpareChanges = 1 << 16;
constexpr int64_t kRowsAhead = 16;
// Counts are halved after this many occurrences for each row of the capacity. The lowest count in a
// full table then stays below twice this number, which a key in regular use can reach.
constexpr uint64_t kOccurrencesPerFading = 16;
// A smaller table keeps as many counts of evicted keys as one of this size. Without max_size, its
// counts also fade no faster.
constexpr int64_t kSmallTable = 4096;

int64_t AddCounts(int64_t count, int64_t more) {
  return std::min(kMaxCount, count + std::clamp<int64_t>(more, 0, kMaxCount));
}

std::vector<int64_t> AbsentKeys(Keys keys, const int64_t* rows) {
  std::vector<int64_t> absent;
  for (int64_t i = 0; i < keys.size; ++i) {
    if (rows[i] == kAbsent) absent.push_back(keys.data[i]);
  }
  return absent;
}

// Looks the absent keys up again. Those that are still absent get the spare row.
void FindNewRows(const Rows& all, Keys keys, int64_t* rows) {
  for (int64_t i = 0; i < keys.size; ++i) {
    if (rows[i] == kAbsent) rows[i] = all.index().Find(keys.data[i]);
    if (rows[i] == kAbsent) rows[i] = all.size();
  }
}

bool TryToAppend(int64_t key, std::vector<int64_t>& keys) {
  try {
    keys.push_back(key);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

uint32_t After(uint32_t step) { return step + (step < std::numeric_limits<uint32_t>::max()); }

}  // namespace

Table::Table(const Options& options) : options_(options), rows_(options.type) {}

Tally Table::tally() const {
  const Tally& own = history_.tally;
  return {own.admitted, own.evicted, own.expired, __atomic_load_n(&own.unseen, __ATOMIC_RELAXED)};
}

int64_t Table::bytes() const {
  return rows_.bytes() + history_.sketch.bytes() + history_.evicted.bytes() + pending_.bytes();
}

int64_t Table::OccurrencesOf(int64_t key) const {
  const int64_t row = rows_.index().Find(key);
  if (row != kAbsent) return rows_.counters(row).occurrences;
  const int64_t earlier = AddCounts(history_.evicted.CountOf(key), history_.sketch.Estimate(key));
  return AddCounts(earlier, pending_.Find(key));
}

void Table::CountUnseen(int64_t count) const {
  if (count > 0) __atomic_fetch_add(&history_.tally.unseen, count, __ATOMIC_RELAXED);
}

void Table::WriteUnseen(int64_t key, void* row) const {
  if (!options_.unseen_is_zero) return options_.first_values.Write(key, options_.type, row);
  std::memset(row, 0, options_.type.Bytes());
}

void Table::Edit(Keys removed, Keys keys, const char* values, const cpu::Threads& threads) {
  // Room is made before anything is removed. A key that goes and comes back takes what it left.
  const cpu::Buffer<int64_t> rows = rows_.FindAll(keys.data, keys.size, threads);
  const std::vector<int64_t> absent = AbsentKeys(keys, rows.data());
  rows_.Reserve(absent.data(), static_cast<int64_t>(absent.size()));

  const int64_t old_size = rows_.size();
  for (int64_t i = 0; i < removed.size; ++i) {
    if (const int64_t row = rows_.index().Find(removed.data[i]); row != kAbsent) RemoveRow(row);
    history_.evicted.Recall(removed.data[i]);
  }
  const int64_t first_new_row = rows_.size();
  if (first_new_row == old_size) {
    AppendAbsent(absent);
    FindNewRows(rows_, keys, rows.data());
  } else {  // Removing has moved rows.
    rows_.index().FindEach(
        keys.size, [&](int64_t i) { return keys.data[i]; },
        [&](int64_t i, int64_t row) { rows[i] = row == kAbsent ? Append(keys.data[i]) : row; });
  }
  rows_.ResetSlots(first_new_row, rows_.size());
  TakePendingCounts(first_new_row);

  const int64_t bytes = options_.type.Bytes();
  for (int64_t i = 0; i < keys.size; ++i) {
    if (i + kRowsAhead < keys.size) cpu::PrefetchLine(rows_.values().At(rows[i + kRowsAhead]));
    std::memcpy(rows_.values().At(rows[i]), values + i * bytes, bytes);
  }
  // A later upsert is more recent than an earlier one, unless saying so would hasten expiry.
  if (options_.expire_after == 0) history_.step = After(history_.step);
  Touch(rows.data(), keys.size, first_new_row);
  KeepLimits();
}

void Table::Evict(Keys keys) {
  for (int64_t i = 0; i < keys.size; ++i) {
    if (const int64_t row = rows_.index().Find(keys.data[i]); row != kAbsent) EvictRow(row);
  }
  BoundEvictedCounts();
}

void Table::Replace(Contents contents) {
  pending_ = KeyIndex();
  rows_ = std::move(contents.rows);
  history_ = std::move(contents.history);
  SetSeed(contents.seed);
  by_recency_.Forget();
  by_frequency_.Forget();
  changed_keys_.reset();
}

void Table::Count(Keys keys, const int64_t* occurrences) {
  if (pending_.size() > kMaxPendingKeys) pending_ = KeyIndex();
  const auto count = [&](int64_t i, int64_t row) {
    const int64_t more = occurrences ? occurrences[i] : 1;
    if (row != kAbsent) return AddOccurrences(row, more);
    history_.unfaded += AddCounts(0, more);
    const int64_t earlier = std::max<int64_t>(pending_.Find(keys.data[i]), 0);
    pending_.Set(keys.data[i], AddCounts(earlier, more));
  };
  rows_.index().FindEach(keys.size, [&](int64_t i) { return keys.data[i]; }, count);
}

void Table::KeepStrings(Keys keys, const std::function<std::string_view(int64_t)>& string_at,
                        bool waits) {
  Strings& strings = rows_.strings();
  strings.ForgetWaiting(kMaxPendingKeys);
  const auto keep = [&](int64_t i, int64_t row) {
    if (row != kAbsent) return strings.Set(row, string_at(i));
    if (waits) strings.Wait(keys.data[i], string_at(i));
  };
  rows_.index().FindEach(keys.size, [&](int64_t i) { return keys.data[i]; }, keep);
}

cpu::Buffer<int64_t> Table::BeginStep(Keys keys, const int64_t* occurrences,
                                      const std::vector<SlotType>& slots,
                                      const cpu::Threads& threads) {
  // Admission needs the counts first. Otherwise they cost nothing once the rows are found.
  if (occurrences && options_.admit_after > 1) Count(keys, std::exchange(occurrences, nullptr));
  for (const SlotType& slot : slots) rows_.SlotFor(slot);
  cpu::Buffer<int64_t> rows = rows_.FindAll(keys.data, keys.size, threads);
  const int64_t first_new_row = rows_.size();
  const std::vector<int64_t> absent = AbsentKeys(keys, rows.data());
  rows_.Reserve(absent.data(), static_cast<int64_t>(absent.size()));
  if (occurrences) {
    AppendAbsent(absent);
  } else {
    AdmitCounted(absent);
  }

  const auto initialize = [&](int64_t begin, int64_t end) {
    for (int64_t row = first_new_row + begin; row < first_new_row + end; ++row) {
      options_.first_values.Write(rows_.keys()[row], options_.type, rows_.values().At(row));
    }
    rows_.ResetSlots(first_new_row + begin, first_new_row + end);
  };
  try {
    threads.RunRanges(rows_.size() - first_new_row, kKeysPerTask, initialize);
  } catch (const std::bad_alloc&) {  // Handing out tasks takes memory, and the keys are in already.
    initialize(0, rows_.size() - first_new_row);
  }
  if (!absent.empty()) FindNewRows(rows_, keys, rows.data());
  history_.step = After(history_.step);
  Touch(rows.data(), keys.size, first_new_row, occurrences);
  rows_.strings().Attach(rows_.keys(), first_new_row, rows_.size());
  rows_.strings().ForgetWaiting(kMaxStringsAfterStep);
  return rows;
}

void Table::EndStep() {
  KeepLimits();
  if (options_.evict != Score::kFrequency) return;
  if (history_.unfaded / kOccurrencesPerFading < static_cast<uint64_t>(Capacity())) return;
  history_.unfaded = 0;
  for (int64_t row = 0; row < rows_.size(); ++row) rows_.counters(row).occurrences /= 2;
  history_.evicted.Halve();
  by_frequency_.Forget();
}

Changes Table::ListChanges(bool wants_everything) const {
  Changes changes;
  if (wants_everything || !changed_keys_) {
    changes.is_everything = true;
    changes.rows.resize(rows_.size());
    std::iota(changes.rows.begin(), changes.rows.end(), 0);
    return changes;
  }
  std::vector<int64_t> keys = *changed_keys_;
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  rows_.index().FindEach(
      static_cast<int64_t>(keys.size()), [&](int64_t i) { return keys[i]; },
      [&](int64_t i, int64_t row) {
        if (row == kAbsent) return changes.removed_keys.push_back(keys[i]);
        changes.rows.push_back(row);
      });
  return changes;
}

void Table::ForgetChanges() {
  if (changed_keys_) {
    const std::vector<int64_t>& keys = *changed_keys_;
    rows_.index().FindEach(
        static_cast<int64_t>(keys.size()), [&](int64_t i) { return keys[i]; },
        [&](int64_t /*i*/, int64_t row) {
          if (row != kAbsent) rows_.counters(row).changed = false;
        });
  } else {
    for (int64_t row = 0; row < rows_.size(); ++row) rows_.counters(row).changed = false;
  }
  changed_keys_.emplace();
}

void Table::NoteChange(int64_t row) {
  if (!changed_keys_ || row == rows_.size()) return;
  Counters& counters = rows_.counters(row);
  const bool is_listed = counters.changed || TryToAppend(rows_.keys()[row], *changed_keys_);
  counters.changed = true;
  const auto listed = static_cast<int64_t>(changed_keys_->size());
  if (!is_listed || listed > 2 * rows_.size() + kSpareChanges) changed_keys_.reset();
}

void Table::AdmitCounted(const std::vector<int64_t>& keys) {
  // A gradient that was made by hand has not been counted. It stands for one occurrence.
  for (const int64_t key : keys) {
    if (pending_.Find(key) == kAbsent) pending_.Set(key, 1);
  }
  for (const int64_t key : keys) {
    int64_t occurrences = pending_.Find(key);
    if (occurrences == kAbsent) continue;  // A duplicate.
    pending_.Erase(key);
    if (options_.admit_after > 1) {
      occurrences = history_.sketch.Admit(key, occurrences, options_.admit_after);
      if (occurrences == 0) continue;
    }
    Append(key, occurrences);
  }
}

void Table::TakePendingCounts(int64_t first_new_row) {
  if (pending_.size() == 0) return;
  for (int64_t row = first_new_row; row < rows_.size(); ++row) {
    Counters& counters = rows_.counters(row);
    counters.occurrences = AddCounts(counters.occurrences, pending_.Find(rows_.keys()[row]));
    pending_.Erase(rows_.keys()[row]);
  }
}

void Table::AppendAbsent(const std::vector<int64_t>& keys) {
  rows_.index().FindEach(
      static_cast<int64_t>(keys.size()), [&](int64_t i) { return keys[i]; },
      [&](int64_t i, int64_t row) {
        if (row == kAbsent) Append(keys[i]);
      });
}

void Table::AddOccurrences(int64_t row, int64_t more) {
  history_.unfaded += AddCounts(0, more);
  rows_.counters(row).occurrences = AddCounts(rows_.counters(row).occurrences, more);
}

void Table::Touch(const int64_t* rows, int64_t count, int64_t first_new_row,
                  const int64_t* occurrences) {
  for (int64_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count) cpu::PrefetchForWriting(&rows_.counters(rows[i + kRowsAhead]));
    rows_.counters(rows[i]).last_step = history_.step;
    if (occurrences) AddOccurrences(rows[i], occurrences[i]);
    NoteChange(rows[i]);
  }
  for (int64_t row = first_new_row; row < rows_.size(); ++row) {
    by_recency_.Add(rows_, row);
    by_frequency_.Add(rows_, row);
  }
}

int64_t Table::Append(int64_t key, int64_t occurrences) {
  const int64_t row = rows_.Append(key);
  ++history_.tally.admitted;
  rows_.counters(row).occurrences = AddCounts(history_.evicted.Recall(key), occurrences);
  return row;
}

int64_t Table::Capacity() const {
  return options_.max_size > 0 ? options_.max_size : std::max(rows_.size(), kSmallTable);
}

void Table::KeepLimits() {
  while (options_.expire_after > 0 && rows_.size() > 0) {
    const int64_t oldest = by_recency_.Lowest(rows_);
    if (history_.step - rows_.counters(oldest).last_step < options_.expire_after) break;
    RemoveRow(oldest);
    ++history_.tally.expired;
  }
  Ranking& ranking = options_.evict == Score::kRecency ? by_recency_ : by_frequency_;
  while (options_.max_size > 0 && rows_.size() > options_.max_size) {
    EvictRow(ranking.Lowest(rows_));
  }
  BoundEvictedCounts();
}

void Table::EvictRow(int64_t row) {
  if (options_.evict == Score::kFrequency) {
    history_.evicted.Remember({rows_.keys()[row], rows_.counters(row).occurrences});
  }
  RemoveRow(row);
  ++history_.tally.evicted;
}

void Table::BoundEvictedCounts() {
  const auto count = [&] { return static_cast<int64_t>(history_.evicted.entries().size()); };
  const int64_t kept = std::max(Capacity(), kSmallTable);
  if (count() / 2 <= kept) return;
  while (count() > kept) history_.evicted.Halve();
}

void Table::RemoveRow(int64_t row) {
  NoteChange(row);
  rows_.Remove(row);
}

}  // namespace tf_embeddingbag::dynamic
