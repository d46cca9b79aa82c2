#include "kernels/tables.h"

#include <set>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/attributes.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/types.h"

namespace tf_embeddingbag {

namespace tf = tensorflow;

absl::Status Tables::Read(tf::OpKernelContext* context, int count, tf::DataType dtype) {
  if (context->input_dtype(0) != tf::DT_RESOURCE) {
    for (int table = 0; table < count; ++table) tensors_.push_back(&context->input(table));
    return absl::OkStatus();
  }

  // Each once, and by ascending address as TensorFlow's updates take them, to avoid deadlock.
  std::set<tf::Var*> distinct;
  for (int table = 0; table < count; ++table) {
    const tf::Tensor& handle = context->input(table);
    if (handle.NumElements() != 1) {
      return Invalid("params must be one variable handle, but has shape ",
                     handle.shape().DebugString(), ".");
    }
    const absl::Status found = tf::LookupResource(context, handle.flat<tf::ResourceHandle>()(0),
                                                  &variables_.emplace_back());
    if (!found.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("params is not an initialized variable: ", found.message()));
    }
    distinct.insert(variables_.back().get());
  }
  locks_.reserve(distinct.size());
  for (tf::Var* variable : distinct) locks_.emplace_back(*variable->mu());

  for (const auto& variable : variables_) {
    const tf::Tensor* tensor = variable->tensor();
    if (!variable->is_initialized || !tensor->IsInitialized()) {
      return absl::FailedPreconditionError("params is not an initialized variable.");
    }
    if (tensor->dtype() != dtype) {
      return Invalid("params holds ", tf::DataTypeString(tensor->dtype()), ", but T is ",
                     tf::DataTypeString(dtype), ".");
    }
    tensors_.push_back(tensor);
  }
  return absl::OkStatus();
}

}  // namespace tf_embeddingbag
