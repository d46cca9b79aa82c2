#include "kernels/tables.h"

#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/attributes.h"
#include "kernels/cpu/memory.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/types.h"

namespace tf_embeddingbag {

namespace tf = tensorflow;

namespace {

// Decides when to move a variable onto huge pages. Nearly every lookup in a large table on small
// pages misses the TLB, which costs about as much as fetching the row.
class HugePagePlan {
 public:
  // True at a variable's first lookup. An assignment may give it a new buffer, perhaps at every
  // step, so each further move must wait for four times as many lookups in one buffer.
  bool IsDue(tf::Var* variable) {
    const std::scoped_lock lock(mutex_);
    auto found = records_.find(variable);
    if (found == records_.end() || !found->second.variable.GetNewRef()) {
      ForgetDeadVariables();
      found = records_.emplace(variable, Record{tf::core::WeakPtr<tf::Var>(variable)}).first;
    }
    Record& record = found->second;
    const void* buffer = variable->tensor()->data();
    if (std::exchange(record.buffer, buffer) != buffer) record.lookups_to_wait = record.patience;
    if (--record.lookups_to_wait != 0) return false;
    record.patience *= 4;
    return true;
  }

 private:
  struct Record {
    tf::core::WeakPtr<tf::Var> variable;
    const void* buffer = nullptr;
    int64_t lookups_to_wait = 0;
    int64_t patience = 1;
  };

  void ForgetDeadVariables() {
    for (auto record = records_.begin(); record != records_.end();) {
      record = record->second.variable.GetNewRef() ? std::next(record) : records_.erase(record);
    }
  }

  std::mutex mutex_;
  std::map<const tf::Var*, Record> records_;
};

void ConsiderHugePages(tf::Var* variable) {
  // The TLB covers a smaller table on small pages.
  constexpr int64_t kMinBytes = 16 << 20;
  static auto* const plan = new HugePagePlan;
  const auto bytes = static_cast<int64_t>(variable->tensor()->TotalBytes());
  if (bytes >= kMinBytes && plan->IsDue(variable)) {
    cpu::MoveToHugePages(variable->tensor()->data(), bytes);
  }
}

}  // namespace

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
    ConsiderHugePages(variable.get());
    tensors_.push_back(tensor);
  }
  return absl::OkStatus();
}

}  // namespace tf_embeddingbag
