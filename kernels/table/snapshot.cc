#include "kernels/table/snapshot.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/evicted.h"
#include "kernels/table/keys.h"
#include "kernels/table/row_type.h"
#include "kernels/table/rows.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

constexpr std::array<char, 4> kMagic = {'E', 'B', 'D', 'T'};
constexpr uint32_t kVersion = 3;

// A part is a Header, a HistoryHeader, an InsightHeader, a SlotHeader for each slot, the cells of
// the sketch, the counts of evicted keys, for each string a StringHeader and its bytes, and then
// for each row a RowHeader, its values and its slots. The checksum comes last.
struct Header {
  std::array<char, 4> magic;
  uint32_t version;
  uint16_t part;
  uint8_t element;
  uint8_t key_kind;
  uint32_t width;
  int64_t seed;
  uint32_t step;
  uint32_t slots;
  uint32_t sketch_cells;
  uint32_t rows;
};
// Version 1 has none, and reads as these values.
struct HistoryHeader {
  Stamps stamps{Stamps::kUnrecorded, Stamps::kNone};
  uint64_t unfaded = 0;  // This part's share.
  uint64_t evicted = 0;
};
// Versions 1 and 2 have none. Their rows count as admitted.
struct InsightHeader {
  Tally tally;  // This part's share.
  uint64_t strings = 0;
};
struct StringHeader {
  uint64_t row;  // Among those of the part.
  uint64_t bytes;
};
struct SlotHeader {
  std::array<char, SlotType::kMaxNameBytes> name;  // Padded with zeros.
  uint32_t width;
  double initial;
};
struct RowHeader {
  int64_t key;
  uint32_t last_step;
  uint32_t occurrences;
};
static_assert(sizeof(Header) == 40 && sizeof(SlotHeader) == 40 && sizeof(RowHeader) == 16);
static_assert(sizeof(HistoryHeader) == 32 && sizeof(EvictedCounts::Entry) == 12);
static_assert(sizeof(InsightHeader) == 40 && sizeof(StringHeader) == 16);

constexpr std::array kTallied = {&Tally::admitted, &Tally::evicted, &Tally::expired,
                                 &Tally::unseen};

using Checksum = uint32_t;
using Evicted = std::vector<EvictedCounts::Entry>;

struct Writer {
  void Bytes(const void* from, int64_t bytes) {
    to = std::copy_n(static_cast<const char*>(from), bytes, to);
  }
  template <typename T>
  void Put(const T& value) {
    Bytes(&value, sizeof value);
  }

  char* to;
};

struct Reader {
  const char* Bytes(uint64_t bytes) {
    if (bytes > rest.size()) throw BadSnapshot("It is cut short.");
    rest.remove_prefix(bytes);
    return rest.data() - bytes;
  }
  template <typename T>
  T Get() {
    T value;
    std::memcpy(&value, Bytes(sizeof value), sizeof value);
    return value;
  }

  std::string_view rest;
};

struct RowsByPart {
  const Rows& rows;

  int64_t size() const { return rows.size(); }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    for (int64_t row = begin; row < end; ++row) {
      emit(PartOf(rows.keys()[row]), cpu::Position{0, static_cast<int32_t>(row)});
    }
  }
};

// Those of a part's rows that have one, each with its place among them.
using PartStrings = std::vector<std::pair<uint64_t, std::string_view>>;

PartStrings StringsOf(const Rows& rows, const cpu::Position* items, int64_t count) {
  PartStrings strings;
  for (int64_t i = 0; i < count; ++i) {
    if (const std::string* text = rows.strings().Of(items[i].position))
      strings.emplace_back(i, *text);
  }
  return strings;
}

void WritePart(const Table& table, int part, const cpu::Blocks<cpu::Position>& by_part,
               const Evicted& evicted, const std::function<char*(int64_t)>& allocate, Crc crc) {
  const Options& options = table.options();
  const Rows& rows = table.rows();
  const History& history = table.history();
  const std::vector<uint32_t> cells = history.sketch.Export(part);
  const int64_t count = by_part.end(part) - by_part.begin(part);
  uint64_t bytes = sizeof(Header) + sizeof(HistoryHeader) + sizeof(InsightHeader) +
                   cells.size() * sizeof(uint32_t) + evicted.size() * sizeof(EvictedCounts::Entry) +
                   count * (sizeof(RowHeader) + options.type.Bytes());
  for (const auto& slot : rows.slots()) bytes += sizeof(SlotHeader) + count * slot.type.Bytes();
  const PartStrings strings = StringsOf(rows, by_part.begin(part), count);
  for (const auto& [row, text] : strings) bytes += sizeof(StringHeader) + text.size();

  char* const start = allocate(bytes + sizeof(Checksum));
  Writer writer{start};
  writer.Put(Header{
      kMagic, kVersion, static_cast<uint16_t>(part), static_cast<uint8_t>(options.type.element),
      static_cast<uint8_t>(options.key_kind), static_cast<uint32_t>(options.type.width),
      options.first_values.seed, history.step, static_cast<uint32_t>(rows.slots().size()),
      static_cast<uint32_t>(cells.size()), static_cast<uint32_t>(count)});
  const auto share_of = [&](uint64_t total) {
    return (total + part - options.parts.begin) / options.parts.size();
  };
  writer.Put(HistoryHeader{history.stamps, share_of(history.unfaded), evicted.size()});
  InsightHeader insight{table.tally(), strings.size()};
  for (const auto field : kTallied) insight.tally.*field = share_of(insight.tally.*field);
  writer.Put(insight);
  for (const auto& slot : rows.slots()) {
    SlotHeader header{{}, static_cast<uint32_t>(slot.type.width), slot.initial};
    slot.name.copy(header.name.data(), header.name.size());
    writer.Put(header);
  }
  for (const uint32_t cell : cells) writer.Put(cell);
  for (const auto& entry : evicted) writer.Put(entry);
  for (const auto& [row, text] : strings) {
    writer.Put(StringHeader{row, text.size()});
    writer.Bytes(text.data(), text.size());
  }
  for (const cpu::Position* item = by_part.begin(part); item < by_part.end(part); ++item) {
    const int64_t row = item->position;
    const Counters counters = rows.counters(row);
    writer.Put(RowHeader{rows.keys()[row], counters.last_step, counters.occurrences});
    writer.Bytes(rows.values().At(row), options.type.Bytes());
    for (const auto& slot : rows.slots()) writer.Bytes(slot.At(row), slot.type.Bytes());
  }
  writer.Put(crc(start, bytes));
}

std::string_view WithoutChecksum(std::string_view bytes, Crc crc) {
  if (bytes.size() >= sizeof(Checksum)) {
    const std::string_view body = bytes.substr(0, bytes.size() - sizeof(Checksum));
    const auto checksum = Reader{bytes.substr(body.size())}.Get<Checksum>();
    if (checksum == crc(body.data(), body.size())) return body;
  }
  throw BadSnapshot("It is damaged or cut short: a checksum does not match.");
}

std::string Describe(uint8_t key_kind, uint8_t element, int64_t width) {
  constexpr std::array kKeys = {"int64", "int32", "string"};
  constexpr std::array kElements = {"float32", "float64", "float16", "bfloat16"};
  if (key_kind >= kKeys.size() || element >= kElements.size()) return "unknown types";
  return std::string(kKeys[key_kind]) + " keys and rows of " + std::to_string(width) + " " +
         kElements[element];
}

// A part whose sizes have been checked.
struct Part {
  Part(std::string_view bytes, int number, const Options& options, Crc crc) {
    Reader reader{WithoutChecksum(bytes, crc)};
    header = reader.Get<Header>();
    CheckHeader(number, options);
    if (header.version > 1) history = reader.Get<HistoryHeader>();
    insight = header.version > 2 ? reader.Get<InsightHeader>() : InsightHeader{{header.rows}};
    uint64_t row_bytes = sizeof(RowHeader) + options.type.Bytes();
    for (uint32_t i = 0; i < header.slots; ++i) {
      const auto slot = reader.Get<SlotHeader>();
      if (slot.width != 1 && slot.width != header.width) throw BadSnapshot("A slot is damaged.");
      const std::string name(slot.name.begin(), std::find(slot.name.begin(), slot.name.end(), 0));
      slots.push_back({name, slot.width, slot.initial});
      row_bytes += options.type.Slot(slot.width).Bytes();
    }
    const uint64_t sketch_bytes = uint64_t{header.sketch_cells} * sizeof(uint32_t);
    sketch = {{reader.Bytes(sketch_bytes), sketch_bytes}};
    for (uint64_t i = 0; i < history.evicted; ++i) {
      const auto entry = evicted.emplace_back(reader.Get<EvictedCounts::Entry>());
      if (PartOf(entry.key) != number || entry.occurrences > kMaxCount) {
        throw BadSnapshot("The count of key " + std::to_string(entry.key) + " is damaged.");
      }
    }
    ReadStrings(reader);
    rows = reader;
    if (rows.rest.size() % row_bytes != 0 || rows.rest.size() / row_bytes != header.rows) {
      throw BadSnapshot("Its length does not match its number of rows.");
    }
    while (!reader.rest.empty()) {
      const auto row = reader.Get<RowHeader>();
      if (PartOf(row.key) != number || row.last_step > header.step) {
        throw BadSnapshot("The row of key " + std::to_string(row.key) + " is damaged.");
      }
      keys.push_back(row.key);
      reader.Bytes(row_bytes - sizeof row);
    }
  }

  void ReadStrings(Reader& reader) {
    for (uint64_t i = 0; i < insight.strings; ++i) {
      const auto [row, bytes] = reader.Get<StringHeader>();
      if (row >= header.rows) throw BadSnapshot("A string is damaged.");
      strings.emplace_back(row, std::string_view(reader.Bytes(bytes), bytes));
    }
  }

  void CheckHeader(int number, const Options& options) const {
    if (header.magic != kMagic) throw BadSnapshot("It is not a dynamic table.");
    if (header.version < 1 || header.version > kVersion) {
      throw BadSnapshot("It has format version " + std::to_string(header.version) +
                        ", which needs a later release of tf_embeddingbag.");
    }
    const std::string found = Describe(header.key_kind, header.element, header.width);
    const std::string wanted =
        Describe(static_cast<uint8_t>(options.key_kind), static_cast<uint8_t>(options.type.element),
                 options.type.width);
    if (found != wanted)
      throw BadSnapshot("It has " + found + ", but the table has " + wanted + ".");
    if (header.part != number) throw BadSnapshot("Its parts are out of order.");
  }

  Header header{};
  HistoryHeader history;
  InsightHeader insight;
  Evicted evicted;
  PartStrings strings;
  std::vector<SlotType> slots;
  std::vector<int64_t> keys;
  Reader sketch;
  Reader rows;
};

// Servers that were saved while they trained can differ in their steps, stamps and slots.
void AddHistory(Part& part, bool is_first, History& history) {
  history.step = std::max(history.step, part.header.step);
  history.unfaded += part.history.unfaded;
  for (const auto field : kTallied) history.tally.*field += part.insight.tally.*field;
  for (const auto stamp : {&Stamps::applied, &Stamps::exported}) {
    const int64_t own = part.history.stamps.*stamp;
    history.stamps.*stamp = is_first || history.stamps.*stamp == own ? own : Stamps::kNone;
  }
  while (!part.sketch.rest.empty()) {
    history.sketch.Import(part.header.part, part.sketch.Get<uint32_t>());
  }
  for (const auto& entry : part.evicted) history.evicted.Remember(entry);
}

void AddRows(Part& part, Contents& contents) {
  Rows& rows = contents.rows;
  contents.seed = part.header.seed;
  for (const SlotType& slot : part.slots) rows.SlotFor(slot);
  std::vector<const Rows::Column*> columns = {&rows.values()};
  for (const SlotType& slot : part.slots) columns.push_back(&rows.SlotFor(slot));

  rows.Reserve(part.keys.data(), part.header.rows);
  rows.ResetSlots(rows.size(), rows.size() + part.header.rows);
  const auto add_row = [&](int64_t /*i*/, int64_t existing) {
    const auto header = part.rows.Get<RowHeader>();
    if (existing != kAbsent)
      throw BadSnapshot("It repeats key " + std::to_string(header.key) + ".");
    const int64_t row = rows.Append(header.key);
    rows.counters(row).last_step = header.last_step;
    rows.counters(row).occurrences = std::min<int64_t>(header.occurrences, kMaxCount);
    for (const Rows::Column* column : columns) {
      std::memcpy(column->At(row), part.rows.Bytes(column->type.Bytes()), column->type.Bytes());
    }
  };
  rows.index().FindEach(part.header.rows, [&](int64_t i) { return part.keys[i]; }, add_row);
  const int64_t first_row = rows.size() - part.header.rows;
  for (const auto& [row, text] : part.strings) rows.strings().Set(first_row + row, text);
}

}  // namespace

void WriteSnapshot(const Table& table, const std::function<char*(int, int64_t)>& allocate, Crc crc,
                   const cpu::Threads& threads) {
  const PartRange parts = table.options().parts;
  const auto by_part = cpu::Partition<cpu::Position>(RowsByPart{table.rows()}, kParts, 0, threads);
  std::vector<Evicted> evicted(kParts);
  for (const auto& entry : table.history().evicted.entries()) {
    evicted[PartOf(entry.key)].push_back(entry);
  }
  threads.Run(parts.size(), [&](int i) {
    WritePart(
        table, parts.begin + i, by_part, evicted[parts.begin + i],
        [&](int64_t bytes) { return allocate(i, bytes); }, crc);
  });
}

void CheckSnapshot(const std::vector<std::string_view>& parts, const Options& options, Crc crc) {
  int number = options.parts.begin;
  for (const std::string_view bytes : parts) static_cast<void>(Part(bytes, number++, options, crc));
}

Contents ReadSnapshot(const std::vector<std::string_view>& parts, const Options& options, Crc crc) {
  Contents contents(options.type);
  int number = options.parts.begin;
  for (const std::string_view bytes : parts) ReadPart(bytes, number++, options, crc, contents);
  return contents;
}

void ReadPart(std::string_view part, int number, const Options& options, Crc crc,
              Contents& contents) {
  Part checked(part, number, options, crc);
  AddHistory(checked, number == options.parts.begin, contents.history);
  AddRows(checked, contents);
}

}  // namespace tf_embeddingbag::dynamic
