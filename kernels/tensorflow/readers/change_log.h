// Which rows of a variable have changed, for deltas.

#ifndef KERNELS_TENSORFLOW_READERS_CHANGE_LOG_H_
#define KERNELS_TENSORFLOW_READERS_CHANGE_LOG_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/core/views.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/platform/refcount.h"

namespace tf_embeddingbag {

// A log shares its variable's buffer. Our updates write that in place, and note their rows. Every
// other writer sees that the buffer is shared, and gives the variable a new one, which can then be
// compared with the old. So no change is missed, and ours are found without a scan.
//
// Each call needs the variable's exclusive lock. The variable is in the host's memory.
class ChangeLog {
 public:
  // Null if the variable has none.
  static ChangeLog* Of(const tensorflow::Var* variable);
  // Starts the variable's log, or starts it afresh.
  static void Start(tensorflow::Var* variable);
  static void Stop(const tensorflow::Var* variable);

  // Whether nothing but the variable and this log has the variable's buffer.
  bool SharesAloneWith(const tensorflow::Tensor& contents);

  // Passes over ids that name no row.
  void Note(Ids ids, int64_t count);

  // In no order. None if the variable has another shape or type than it had.
  std::optional<std::vector<int64_t>> Rows(const tensorflow::Tensor& contents);

 private:
  explicit ChangeLog(tensorflow::Var* variable) : variable_(variable) {}
  void Note(int64_t row);

  tensorflow::core::WeakPtr<tensorflow::Var> variable_;
  tensorflow::Tensor baseline_;
  std::vector<bool> is_noted_;
  std::vector<int64_t> noted_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_CHANGE_LOG_H_
