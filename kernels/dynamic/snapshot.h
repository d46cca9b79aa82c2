// The bytes in which a table is saved, a string for each part. docs/formats.md describes them.

#ifndef KERNELS_DYNAMIC_SNAPSHOT_H_
#define KERNELS_DYNAMIC_SNAPSHOT_H_

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "kernels/cpu/threads.h"
#include "kernels/dynamic/table.h"

namespace tf_embeddingbag::dynamic {

// Says why bytes cannot be loaded.
struct BadSnapshot : std::runtime_error {
  using runtime_error::runtime_error;
};

// Writes the table's i-th part to allocate(i, bytes), from many threads.
void WriteSnapshot(const Table& table, const std::function<char*(int, int64_t)>& allocate,
                   const cpu::Threads& threads);

// Each takes a string for each of options.parts, and throws BadSnapshot. Checking is cheap, and
// finds all that reading does except for a repeated key.
void CheckSnapshot(const std::vector<std::string_view>& parts, const Options& options);
Contents ReadSnapshot(const std::vector<std::string_view>& parts, const Options& options);

// ReadSnapshot for one part at a time, in their order.
void ReadPart(std::string_view part, int number, const Options& options, Contents& contents);

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_DYNAMIC_SNAPSHOT_H_
