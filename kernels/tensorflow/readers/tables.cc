#include "kernels/tensorflow/readers/tables.h"

#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/tensorflow/readers/huge_pages.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

absl::Status CheckContents(tf::Var& variable, tf::DataType dtype) {
  if (!variable.is_initialized || !variable.tensor()->IsInitialized()) {
    return absl::FailedPreconditionError("The handle is not an initialized variable.");
  }
  if (variable.tensor()->dtype() != dtype) {
    return Invalid("The variable holds ", tf::DataTypeString(variable.tensor()->dtype()), ", but ",
                   tf::DataTypeString(dtype), " is expected.");
  }
  return absl::OkStatus();
}

// Gives the variable a buffer of its own, if a tensor that was read from it still shares it. Unlike
// TensorFlow's sparse updates, this does not make every later read of the variable a copy.
absl::Status Unshare(tf::OpKernelContext* context, tf::Tensor& tensor) {
  if (tensor.NumElements() == 0 || tensor.RefCountIsOne()) return absl::OkStatus();
  tf::Tensor copy;
  TF_RETURN_IF_ERROR(context->allocate_temp(tensor.dtype(), tensor.shape(), &copy));
  absl::Status status;
  absl::Notification queued;
  context->device()->CopyTensorInSameDevice(&tensor, &copy, context->op_device_context(),
                                            [&](const absl::Status& outcome) {
                                              status = outcome;
                                              queued.Notify();
                                            });
  queued.WaitForNotification();
  TF_RETURN_IF_ERROR(status);
  tensor = std::move(copy);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<tf::core::RefCountPtr<tf::Var>> FindVariable(tf::OpKernelContext* context,
                                                            int input) {
  const tf::Tensor& handle = context->input(input);
  if (handle.NumElements() != 1) {
    return Invalid("Input ", input, " must be one variable handle, but has shape ",
                   handle.shape().DebugString(), ".");
  }
  tf::core::RefCountPtr<tf::Var> variable;
  const absl::Status found =
      tf::LookupResource(context, handle.flat<tf::ResourceHandle>()(0), &variable);
  if (found.ok()) return variable;
  return absl::FailedPreconditionError(
      absl::StrCat("The handle is not an initialized variable: ", found.message()));
}

absl::Status Tables::OpenForReading(tf::OpKernelContext* context, int count, tf::DataType dtype) {
  if (context->input_dtype(0) != tf::DT_RESOURCE) {
    for (int table = 0; table < count; ++table) {
      const tf::Tensor* tensor = tensors_.emplace_back(&context->input(table));
      if (RunsOnHost(context)) cpu::ConsiderHugePages(tensor->data(), tensor->TotalBytes());
    }
    return absl::OkStatus();
  }
  TF_ASSIGN_OR_RETURN(const auto distinct, FindVariables(context, count));
  read_locks_.reserve(distinct.size());
  for (tf::Var* variable : distinct) read_locks_.emplace_back(*variable->mu());
  for (const auto& variable : variables_) {
    TF_RETURN_IF_ERROR(CheckContents(*variable, dtype));
    if (RunsOnHost(context)) ConsiderHugePages(variable.get());
  }
  return absl::OkStatus();
}

absl::Status Tables::OpenForWriting(tf::OpKernelContext* context,
                                    const std::vector<tf::DataType>& dtypes, int noted) {
  const auto count = static_cast<int>(dtypes.size());
  TF_ASSIGN_OR_RETURN(const auto distinct, FindVariables(context, count));
  if (distinct.size() != dtypes.size()) return Invalid("A table and its slots must all differ.");
  write_locks_.reserve(count);
  for (tf::Var* variable : distinct) write_locks_.emplace_back(*variable->mu());
  for (int i = 0; i < count; ++i) {
    TF_RETURN_IF_ERROR(CheckContents(*variables_[i], dtypes[i]));
    tf::Tensor& contents = *variables_[i]->tensor();
    const bool may_have_log = i < noted && !contents.RefCountIsOne();
    ChangeLog* log = may_have_log ? ChangeLog::Of(variables_[i].get()) : nullptr;
    logs_.push_back(log != nullptr && log->SharesAloneWith(contents) ? log : nullptr);
    if (logs_.back() == nullptr) TF_RETURN_IF_ERROR(Unshare(context, contents));
    if (RunsOnHost(context)) ConsiderHugePages(variables_[i].get());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<tf::Var*>> Tables::FindVariables(tf::OpKernelContext* context, int count) {
  std::set<tf::Var*> distinct;
  for (int input = 0; input < count; ++input) {
    TF_ASSIGN_OR_RETURN(auto found, FindVariable(context, input));
    const auto& variable = variables_.emplace_back(std::move(found));
    distinct.insert(variable.get());
    tensors_.push_back(variable->tensor());
  }
  return distinct;
}

}  // namespace tf_embeddingbag
