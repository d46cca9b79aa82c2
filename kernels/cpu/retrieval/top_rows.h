// The exact search: each task scans a range of rows for a block of queries.

#ifndef KERNELS_CPU_RETRIEVAL_TOP_ROWS_H_
#define KERNELS_CPU_RETRIEVAL_TOP_ROWS_H_

#include <cstdint>

#include "kernels/core/retrieval.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

template <typename T>
struct TopRows {
  // Writes k scores and ids for each query, best first. The width is at least 1.
  static void Find(const Search<T>& search, Accumulator<T>* scores, int64_t* ids,
                   const Threads& threads);
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RETRIEVAL_TOP_ROWS_H_
