// Opens an op's tables, which arrive as tensors or as handles of variables.

#ifndef KERNELS_TENSORFLOW_READERS_TABLES_H_
#define KERNELS_TENSORFLOW_READERS_TABLES_H_

#include <cstdint>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/views.h"
#include "kernels/tensorflow/readers/change_log.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/platform/mutex.h"
#include "tensorflow/core/platform/refcount.h"

namespace tf_embeddingbag {

absl::StatusOr<tensorflow::core::RefCountPtr<tensorflow::Var>> FindVariable(
    tensorflow::OpKernelContext* context, int input);

// Variables are used in place, under locks that last as long as this object. Reading one
// as a tensor would not do: after its first sparse access, TensorFlow copies it whole on each read.
// A GPU's work outlasts the locks, but its one stream keeps the order that they gave.
class Tables {
 public:
  // Takes the first `count` inputs, which must hold `dtype`.
  absl::Status OpenForReading(tensorflow::OpKernelContext* context, int count,
                              tensorflow::DataType dtype);

  // Takes the first inputs, distinct variables that hold `dtypes`, and keeps all readers out. For
  // the first `noted` of them, the caller passes every row that it will write to NoteRows.
  absl::Status OpenForWriting(tensorflow::OpKernelContext* context,
                              const std::vector<tensorflow::DataType>& dtypes, int noted = 0);

  void NoteRows(int table, Ids ids, int64_t count) const {
    if (logs_[table] != nullptr) logs_[table]->Note(ids, count);
  }

  const tensorflow::Tensor& operator[](int table) const { return *tensors_[table]; }

 private:
  // Returns each once and by ascending address, the order in which TensorFlow takes their locks.
  absl::StatusOr<std::set<tensorflow::Var*>> FindVariables(tensorflow::OpKernelContext* context,
                                                           int count);

  std::vector<tensorflow::core::RefCountPtr<tensorflow::Var>> variables_;
  std::vector<tensorflow::tf_shared_lock> read_locks_;
  std::vector<tensorflow::mutex_lock> write_locks_;
  std::vector<const tensorflow::Tensor*> tensors_;
  std::vector<ChangeLog*> logs_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_TABLES_H_
