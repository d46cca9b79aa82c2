// Reads an op's tables, which arrive as tensors or as handles of variables.

#ifndef KERNELS_TABLES_H_
#define KERNELS_TABLES_H_

#include <vector>

#include "absl/status/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/platform/mutex.h"
#include "tensorflow/core/platform/refcount.h"

namespace tf_embeddingbag {

// Variables are read in place, under shared locks that last as long as this object. Reading one
// as a tensor would not do: after its first sparse access, TensorFlow copies it whole on each read.
class Tables {
 public:
  // Takes the first `count` inputs, which must hold `dtype`.
  absl::Status Read(tensorflow::OpKernelContext* context, int count, tensorflow::DataType dtype);

  const tensorflow::Tensor& operator[](int table) const { return *tensors_[table]; }

 private:
  std::vector<tensorflow::core::RefCountPtr<tensorflow::Var>> variables_;
  std::vector<tensorflow::tf_shared_lock> locks_;
  std::vector<const tensorflow::Tensor*> tensors_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TABLES_H_
