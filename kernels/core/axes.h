// The axes of a sparse tensor, as a sum sees them.

#ifndef KERNELS_CORE_AXES_H_
#define KERNELS_CORE_AXES_H_

#include <cstdint>

#include "kernels/core/views.h"

namespace tf_embeddingbag {

// A row for each entry, and a column for each sparse axis.
using Coordinates = Matrix<const int64_t>;

// An axis to group by.
struct KeyAxis {
  int64_t column;
  uint64_t largest;
  int64_t output_column;
};

// One of the axes that make up a row of values.
struct DenseAxis {
  int64_t size;
  bool summed;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_AXES_H_
