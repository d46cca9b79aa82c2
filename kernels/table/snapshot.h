// The bytes in which a table is saved, a string for each part. docs/formats.md describes them.

#ifndef KERNELS_TABLE_SNAPSHOT_H_
#define KERNELS_TABLE_SNAPSHOT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {

// Says why bytes cannot be loaded.
struct BadSnapshot : std::runtime_error {
  using runtime_error::runtime_error;
};

// Each part ends with the CRC-32C of the rest: not every file that holds parts has checksums. The
// function arrives as an argument, because the caller's framework has a fast one.
using Crc = uint32_t (*)(const char* bytes, size_t size);

// Writes the table's i-th part to allocate(i, bytes), from many threads.
void WriteSnapshot(const Table& table, const std::function<char*(int, int64_t)>& allocate, Crc crc,
                   const cpu::Threads& threads);

// Each takes a string for each of options.parts, and throws BadSnapshot. Checking is cheap, and
// finds all that reading does except for a repeated key.
void CheckSnapshot(const std::vector<std::string_view>& parts, const Options& options, Crc crc);
Contents ReadSnapshot(const std::vector<std::string_view>& parts, const Options& options, Crc crc);

// ReadSnapshot for one part at a time, in their order.
void ReadPart(std::string_view part, int number, const Options& options, Crc crc,
              Contents& contents);

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_SNAPSHOT_H_
