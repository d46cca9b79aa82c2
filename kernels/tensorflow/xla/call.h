// A call from XLA, dressed so that the readers of the OpKernels can check it.

#ifndef KERNELS_TENSORFLOW_XLA_CALL_H_
#define KERNELS_TENSORFLOW_XLA_CALL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_embeddingbag::xla_call {

// Only tf_embeddingbag/_backends/xla makes these calls, so their lists and types can be relied on.
// Shapes and elements are the user's.
struct Call {
  // XLA owns their memory.
  std::vector<tf::Tensor> operands;
  std::vector<tf::Tensor> results;
  // The rows of a table of text, such as one for the options of each lookup.
  std::vector<std::vector<std::string>> options;
};

using Handler = absl::Status (*)(const Call& call, const cpu::Threads& threads);

// Makes it the target of custom calls on the CPU that have the attribute handler = `name`.
bool Register(std::string_view name, Handler handler);

// A tensor without memory, of which only the shape and type may be read.
tf::Tensor Hollow(tf::DataType dtype, const tf::TensorShape& shape);

}  // namespace tf_embeddingbag::xla_call

#endif  // KERNELS_TENSORFLOW_XLA_CALL_H_
