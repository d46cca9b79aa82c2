// Reads the rows of keys, one by one or pooled. Reading never changes a table.

#ifndef KERNELS_TABLE_READING_H_
#define KERNELS_TABLE_READING_H_

#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/table/table.h"

namespace tf_embeddingbag::dynamic {

// Writes a row of `values` and an element of `exists` for each key.
void Gather(const Table& table, Keys keys, char* values, bool* exists, const cpu::Threads& threads);

template <typename T>
struct Pool {
  // As cpu::Forward, straight from the table's rows. Every id but the padding is a key. Returns
  // how many have no row.
  static int64_t Run(const Table& table, const Bags<Accumulator<T>>& bags, const Pooling& pooling,
                     Matrix<T> output, Matrix<int32_t> argmax, const cpu::Threads& threads);
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_READING_H_
