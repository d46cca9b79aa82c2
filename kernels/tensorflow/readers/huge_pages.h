// Moves large variables onto huge pages. Nearly every access to a random row of a large table on
// small pages misses the TLB, which costs about as much as fetching the row.

#ifndef KERNELS_TENSORFLOW_READERS_HUGE_PAGES_H_
#define KERNELS_TENSORFLOW_READERS_HUGE_PAGES_H_

#include "tensorflow/core/framework/resource_var.h"

namespace tf_embeddingbag {

// Call it at each use of a variable, with its lock held.
void ConsiderHugePages(tensorflow::Var* variable);

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_HUGE_PAGES_H_
