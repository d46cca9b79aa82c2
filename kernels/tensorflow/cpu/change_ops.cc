// The op that tells which rows of a variable have changed.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/change_log.h"
#include "kernels/tensorflow/readers/tables.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class TakeChangedRowsOp final : public FlaggedOp {
 public:
  explicit TakeChangedRowsOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "stop") {}

 private:
  using Op = at::ResourceTakeChangedRows;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto variable, FindVariable(context, Op::kTable));
    const tf::mutex_lock lock(*variable->mu());
    const tf::Tensor& contents = *variable->tensor();
    if (!variable->is_initialized || !tf::DataTypeCanUseMemcpy(contents.dtype())) {
      return Invalid("The variable must be initialized, and hold numbers.");
    }
    std::optional<std::vector<int64_t>> rows;
    if (ChangeLog* log = ChangeLog::Of(variable.get())) rows = log->Rows(contents);

    const auto count = static_cast<int64_t>(rows ? rows->size() : 0);
    TF_ASSIGN_OR_RETURN(auto* listed, AllocateOutput(context, Op::kRows, {count}));
    TF_ASSIGN_OR_RETURN(auto* is_full, AllocateOutput(context, Op::kIsFull, {}));
    if (rows) std::copy_n(rows->begin(), count, DataOf<int64_t>(*listed));
    is_full->scalar<bool>()() = !rows;
    if (flag()) {
      ChangeLog::Stop(variable.get());
    } else {
      ChangeLog::Start(variable.get());
    }
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name("ResourceTakeChangedRows").Device(tf::DEVICE_CPU), TakeChangedRowsOp);

}  // namespace
}  // namespace tf_embeddingbag
