// The hash table: against a model of it, beside readers, short of memory, and from damaged bytes.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/table/reading.h"
#include "kernels/table/snapshot.h"
#include "kernels/table/table.h"
#include "kernels/table/training.h"
#include "kernels/table/unique_keys.h"
#include "tests/stress/sanitizers/harness.h"

namespace tf_embeddingbag::stress {
namespace {

using dynamic::Options;
using dynamic::Table;
using Integers = std::vector<int64_t>;
// Every column of a row holds the same number here.
using Values = std::map<int64_t, float>;

const RealThreads kThreads(3);
const RealThreads kOneThread(1);
constexpr int64_t kWidth = 3;
constexpr float kFirstValue = 0.5;

Options PlainOptions() {
  Options options;
  options.type.width = kWidth;
  options.first_values.parameters = {kFirstValue};
  return options;
}

dynamic::Keys View(const Integers& keys) {
  return {keys.data(), static_cast<int64_t>(keys.size())};
}

// They differ only in their high bits, and half are negative.
Integers RandomKeys(int64_t count, int64_t distinct) {
  Integers keys(count);
  for (int64_t& key : keys) key = (Below(distinct) - distinct / 2) * (int64_t{1} << 44);
  return keys;
}

// Too long to be kept within a std::string.
std::string StringOf(int64_t key) { return "the string of key " + std::to_string(key); }

Values ValuesOf(const Table& table) {
  const dynamic::Rows& rows = table.rows();
  Values values;
  for (int64_t row = 0; row < rows.size(); ++row) {
    const float* columns = rows.values().pages.As<float>() + row * kWidth;
    Expect(rows.index().Find(rows.keys()[row]) == row && columns[0] == columns[kWidth - 1]);
    const std::string* text = rows.strings().Of(row);
    Expect(text == nullptr || *text == StringOf(rows.keys()[row]));
    values[rows.keys()[row]] = columns[0];
  }
  Expect(rows.index().size() == rows.size());
  return values;
}

void Edit(Table& table, const Integers& removed, const Integers& keys, float value,
          const cpu::Threads& threads) {
  const std::vector<float> values(keys.size() * kWidth, value);
  table.Edit(View(removed), View(keys), reinterpret_cast<const char*>(values.data()), threads);
}

// As Train, but the rule runs here.
void TrainOutside(Table& table, const Integers& keys, const cpu::Threads& threads) {
  std::vector<float> rows(keys.size() * kWidth);
  std::vector<float> velocities = rows;
  const dynamic::State<char> state{View(keys),
                                   {{"momentum/0", kWidth, 2}},
                                   reinterpret_cast<char*>(rows.data()),
                                   reinterpret_cast<char*>(velocities.data())};
  table.Count(View(keys), nullptr);
  dynamic::ReadState(table, state, threads);
  std::map<int64_t, float> counts;
  for (const int64_t key : keys) ++counts[key];
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += velocities[i] -= counts[keys[i / kWidth]];
  dynamic::WriteState(table, {state.keys, state.types, state.values, state.slots}, threads);
}

// Each occurrence takes 1 from its row's velocity, which starts at 2 and is then added to the row.
void Train(Table& table, const Integers& keys, const cpu::Threads& threads) {
  const std::vector<float> ones(keys.size() * kWidth, 1);
  const double momentum = 1;
  const double first_velocity = 2;
  const Update<float> update{{}, {}, Momentum<float, false>({1, 0, &momentum}), 0, 0};
  const int64_t size = View(keys).size;
  std::string text;
  const auto string_at = [&](int64_t i) { return std::string_view(text = StringOf(keys[i])); };
  table.KeepStrings(View(keys), string_at, /*waits=*/true);
  if (size % 3 == 1) return TrainOutside(table, keys, threads);
  if (size % 3 == 0) {
    table.Count(View(keys), nullptr);
    return dynamic::Training<float>::Step(table, update, &first_velocity, View(keys),
                                          {ones.data(), size, kWidth}, threads);
  }
  // The same as two lookups, with a key in each bag.
  const auto use = [&](int64_t first, int64_t count) {
    const Bags<float> bags{Splits::Uniform(count, 1), Ids(keys.data() + first)};
    return Use<float>{bags, Pooling{}, {ones.data(), count, kWidth}};
  };
  dynamic::TrainFromBags<float>(table, update, &first_velocity,
                                {use(0, size / 2), use(size / 2, size - size / 2)}, /*counts=*/true,
                                threads);
}

// Stand-ins for the CRC. The first notices any one byte that changes, and the second nothing.
uint32_t SumOfBytes(const char* bytes, size_t size) {
  return std::accumulate(bytes, bytes + size, 1U);
}
uint32_t Blind(const char* /*bytes*/, size_t /*size*/) { return 0; }

std::vector<std::string> Save(const Table& table, dynamic::Crc crc = SumOfBytes) {
  std::vector<std::string> parts(table.options().parts.size());
  const auto allocate = [&](int part, int64_t bytes) {
    return parts[part].assign(bytes, 0).data();
  };
  dynamic::WriteSnapshot(table, allocate, crc, kThreads);
  return parts;
}

void Load(Table& table, const std::vector<std::string>& parts, dynamic::Crc crc = SumOfBytes) {
  table.Replace(dynamic::ReadSnapshot({parts.begin(), parts.end()}, table.options(), crc));
}

class Model {
 public:
  explicit Model(const Options& options) : options_(options) {}

  void Train(const Integers& keys) {
    ++step_;
    std::map<int64_t, int64_t> counts;
    for (const int64_t key : keys) ++counts[key];
    for (const auto& [key, count] : counts) {
      const bool is_new = rows_.count(key) == 0;
      if (is_new) sightings_[key] += count;
      if (is_new && sightings_[key] < options_.admit_after) continue;
      Row& row = rows_[key];
      row.occurrences += is_new ? std::exchange(sightings_[key], 0) + Recall(key) : count;
      row.value += row.velocity -= count;
      row.last_step = step_;
    }
    Evict();
    unfaded_ += View(keys).size;
    if (options_.evict != dynamic::Score::kFrequency || unfaded_ < 16 * options_.max_size) return;
    unfaded_ = 0;
    for (auto& [key, row] : rows_) row.occurrences /= 2;
    for (auto& [key, count] : evicted_) count /= 2;
  }

  void Edit(const Integers& removed, const Integers& keys, float value) {
    step_ += options_.expire_after == 0;
    for (const int64_t key : removed) {
      rows_.erase(key);
      evicted_.erase(key);
    }
    for (const int64_t key : keys) {
      rows_[key].occurrences += Recall(key);
      rows_[key].value = value;
      rows_[key].last_step = step_;
    }
    Evict();
  }

  Values values() const {
    Values values;
    for (const auto& [key, row] : rows_) values[key] = row.value;
    return values;
  }

 private:
  struct Row {
    float value = kFirstValue;
    float velocity = 2;
    int64_t last_step = 0;
    int64_t occurrences = 0;
  };

  int64_t Recall(int64_t key) { return std::exchange(evicted_[key], 0); }

  void Evict() {
    std::vector<std::pair<int64_t, int64_t>> ranks;
    for (auto at = rows_.begin(); at != rows_.end();) {
      const auto [key, row] = *at++;
      if (options_.expire_after > 0 && step_ - row.last_step >= options_.expire_after) {
        rows_.erase(key);
      } else {
        ranks.emplace_back(
            options_.evict == dynamic::Score::kRecency ? row.last_step : row.occurrences, key);
      }
    }
    if (options_.max_size == 0) return;
    std::sort(ranks.begin(), ranks.end());
    for (size_t i = 0; i + options_.max_size < ranks.size(); ++i) {
      evicted_[ranks[i].second] = rows_[ranks[i].second].occurrences;
      rows_.erase(ranks[i].second);
    }
  }

  Options options_;
  std::map<int64_t, Row> rows_;
  std::map<int64_t, int64_t> sightings_;
  std::map<int64_t, int64_t> evicted_;
  int64_t step_ = 0;
  int64_t unfaded_ = 0;
};

void CatchUp(Values& copy, Table& table) {
  const dynamic::Changes changes = table.ListChanges(false);
  table.ForgetChanges();
  if (changes.is_everything) copy.clear();
  for (const int64_t key : changes.removed_keys) copy.erase(key);
  for (const int64_t row : changes.rows) {
    copy[table.rows().keys()[row]] = table.rows().values().pages.As<float>()[row * kWidth];
  }
}

// Reads the keys singly, and pooled in two bags. Returns the first column of the single rows.
std::vector<float> Read(const Table& table, const Integers& keys) {
  const int64_t size = View(keys).size;
  std::vector<float> rows(size * kWidth);
  const cpu::Buffer<bool> exists(size);
  dynamic::Gather(table, View(keys), reinterpret_cast<char*>(rows.data()), exists.data(), kThreads);
  const int64_t splits[] = {0, 5, size};
  std::vector<float> pooled(2 * kWidth);
  const int64_t unseen =
      dynamic::Pool<float>::Run(table, {Splits::Ragged(2, splits), Ids(keys.data())}, {},
                                {pooled.data(), 2, kWidth}, {}, kThreads);
  Expect(unseen == std::count(exists.data(), exists.data() + size, false));
  table.CountUnseen(unseen);
  std::vector<double> sums(pooled.size());
  std::vector<float> column(size);
  for (int64_t i = 0; i < size * kWidth; ++i) {
    sums[(i / kWidth >= splits[1]) * kWidth + i % kWidth] += column[i / kWidth] = rows[i];
  }
  ExpectNear(pooled, sums);
  return column;
}

void CheckAgainstModel(const Options& options, int steps, int64_t batch) {
  Table table(options);
  Model model(options);
  Values copy;
  for (int step = 0; step < steps; ++step) {
    const Integers keys = RandomKeys(batch / 2 + Below(batch), 8 * batch);
    if (step % 3 == 2) {
      const Integers removed = RandomKeys(Below(batch), 8 * batch);
      Edit(table, removed, keys, step, kThreads);
      model.Edit(removed, keys, step);
    } else {
      Train(table, keys, kThreads);
      model.Train(keys);
      for (const int64_t key : keys) {
        const int64_t row = table.rows().index().Find(key);
        Expect(row == dynamic::kAbsent || table.rows().strings().Of(row) != nullptr);
      }
    }
    if (step == steps / 2) Load(table, Save(table));
    CatchUp(copy, table);
    Expect(copy == model.values() && copy == ValuesOf(table));
    const std::vector<float> found = Read(table, keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      Expect(found[i] == (copy.count(keys[i]) ? copy[keys[i]] : kFirstValue));
    }
  }
}

void CheckUniqueKeys() {
  const Integers keys = RandomKeys(17000, 3000);
  const Pooling pooling{Combiner::kSum, true, keys[0]};
  const dynamic::UniqueKeys unique(View(keys), KeyFilter(pooling), kThreads);
  Integers distinct(unique.CountIn({}));
  Integers occurrences = distinct;
  std::vector<int32_t> numbers(keys.size());
  unique.Write(distinct.data(), occurrences.data(), numbers.data(), kThreads);
  std::map<int64_t, int64_t> counts;
  for (size_t i = 0; i < keys.size(); ++i) {
    Expect(keys[i] == keys[0] ? numbers[i] == -1 : distinct[numbers[i]] == keys[i]);
    ++counts[keys[i]];
  }
  Expect(counts.size() == distinct.size() + 1);
  for (size_t i = 0; i < distinct.size(); ++i) Expect(counts[distinct[i]] == occurrences[i]);
}

// Enough single sightings in one part to have its counts halved.
void CheckCrowdedSketch() {
  dynamic::Sketch sketch;
  int64_t admitted = 0;
  for (int64_t key = 0, seen = 0; seen < 25000; ++key) {
    if (dynamic::PartOf(key) != 0) continue;
    admitted += sketch.Admit(key, 1, 2) > 0;
    ++seen;
  }
  Expect(admitted < 25000 / 400 && sketch.Export(0).size() < 40000);
}

// Const methods may run together. The lock is the one that the ops take.
void CheckReadersBesideTraining() {
  Options options = PlainOptions();
  options.max_size = 500;
  Table table(options);
  std::shared_mutex mutex;
  const Integers keys = RandomKeys(300, 2000);
  RealThreads(4).Run(4, [&](int64_t role) {
    for (int turn = 0; turn < 8; ++turn) {
      if (role == 0) {
        const Integers batch = RandomKeys(200, 2000);
        const std::unique_lock lock(mutex);
        Train(table, batch, kThreads);
      } else {
        const std::shared_lock lock(mutex);
        Expect(role == 1 ? Save(table).back().size() == Save(table).back().size()
                         : Read(table, keys) == Read(table, keys));
      }
    }
  });
  Expect(table.rows().size() == options.max_size);
}

// Refuses each allocation of a change in turn, and shows `judge` the values before and after.
void CheckShortage(const Options& options, const std::function<void(Table&)>& change,
                   const std::function<void(Values, Values)>& judge) {
  const Integers keys = RandomKeys(100, 150);
  for (int64_t granted = 0;; ++granted) {
    Table table(options);
    Values copy;
    Edit(table, {}, keys, 7, kOneThread);
    CatchUp(copy, table);
    if (FinishesWithin(granted, [&] { change(table); })) return Expect(granted > 0);
    judge(copy, ValuesOf(table));
    CatchUp(copy, table);
    Expect(copy == ValuesOf(table));
    change(table);
    CatchUp(copy, table);
    Expect(copy == ValuesOf(table));
  }
}

void CheckShortages() {
  const Integers keys = RandomKeys(150, 400);
  const Integers removed = RandomKeys(50, 150);
  const auto is_unchanged = [](const Values& before, const Values& after) {
    Expect(before == after);
  };
  Options options = PlainOptions();
  CheckShortage(
      options, [&](Table& table) { Edit(table, removed, keys, 9, kOneThread); }, is_unchanged);

  options.parts = {0, 2};
  Table source(options);
  Train(source, RandomKeys(500, 1000), kOneThread);
  const std::vector<std::string> parts = Save(source);
  CheckShortage(options, [&](Table& table) { Load(table, parts); }, is_unchanged);

  // A step may stop halfway, but a row is then its old or first value, or that after the step.
  for (const int admit_after : {1, 2}) {
    options = PlainOptions();
    options.max_size = 110;
    options.admit_after = admit_after;
    options.evict = admit_after == 1 ? dynamic::Score::kFrequency : dynamic::Score::kRecency;
    const auto is_whole = [&](const Values& before, const Values& after) {
      for (const auto& [key, value] : after) {
        const float start = before.count(key) ? before.at(key) : kFirstValue;
        Expect(value == start || value == start + 2 - std::count(keys.begin(), keys.end(), key));
      }
    };
    CheckShortage(options, [&](Table& table) { Train(table, keys, kOneThread); }, is_whole);
  }
}

// Returns how many of its damaged snapshots are refused.
int RefusedSnapshots(int trials, dynamic::Crc crc) {
  Options options = PlainOptions();
  options.parts = {0, 2};
  Table source(options);
  Train(source, RandomKeys(500, 1000), kThreads);
  const std::vector<std::string> whole = Save(source, crc);
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<std::string> parts = whole;
    std::string& part = parts[Below(2)];
    const int64_t at = Below(Below(2) ? 120 : part.size());
    if (trial % 4 == 0) {
      part = part.substr(0, at);
    } else {
      part[at] = static_cast<char>(part[at] + 1 + (Below(2) ? Below(255) : 0));
    }
    Table table(options);
    try {
      dynamic::CheckSnapshot({parts.begin(), parts.end()}, options, crc);
      Load(table, parts, crc);
    } catch (const dynamic::BadSnapshot&) {
      ++refused;
      Expect(table.rows().size() == 0);
      continue;
    }
    Expect(trial % 4 != 0 && table.rows().index().size() == table.rows().size());
    Train(table, RandomKeys(20, 1000), kOneThread);
    Load(table, Save(table));
  }
  return refused;
}

void CheckDamagedSnapshots() {
  Expect(RefusedSnapshots(100, SumOfBytes) == 100);
  const int past_the_checksum = RefusedSnapshots(600, Blind);
  Expect(past_the_checksum > 600 / 4 && past_the_checksum < 600);
}

}  // namespace

void CheckTables() {
  Options options = PlainOptions();
  CheckAgainstModel(options, 3, 5000);
  for (int limits = 0; limits < 8; ++limits) {
    options.max_size = 150;
    options.evict = limits & 1 ? dynamic::Score::kFrequency : dynamic::Score::kRecency;
    options.expire_after = limits & 2 ? 3 : 0;
    options.admit_after = limits & 4 ? 2 : 1;
    CheckAgainstModel(options, 15, 80);
  }
  options.max_size = 10;  // So that counts fade.
  CheckAgainstModel(options, 15, 80);
  CheckUniqueKeys();
  CheckCrowdedSketch();
  CheckReadersBesideTraining();
  CheckShortages();
  CheckDamagedSnapshots();
}

}  // namespace tf_embeddingbag::stress
