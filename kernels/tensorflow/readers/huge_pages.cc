#include "kernels/tensorflow/readers/huge_pages.h"

#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "kernels/cpu/runtime/memory.h"
#include "tensorflow/core/platform/refcount.h"

namespace tf_embeddingbag {
namespace {

namespace tf = tensorflow;

class HugePagePlan {
 public:
  // True at a variable's first use. An assignment may give it a new buffer, perhaps at every
  // step, so each further move must wait for four times as many uses of one buffer.
  bool IsDue(tf::Var* variable) {
    const std::scoped_lock lock(mutex_);
    auto found = records_.find(variable);
    if (found == records_.end() || !found->second.variable.GetNewRef()) {
      ForgetDeadVariables();
      found = records_.emplace(variable, Record{tf::core::WeakPtr<tf::Var>(variable)}).first;
    }
    Record& record = found->second;
    const void* buffer = variable->tensor()->data();
    if (std::exchange(record.buffer, buffer) != buffer) record.uses_to_wait = record.patience;
    if (--record.uses_to_wait != 0) return false;
    record.patience *= 4;
    return true;
  }

 private:
  struct Record {
    tf::core::WeakPtr<tf::Var> variable;
    const void* buffer = nullptr;
    int64_t uses_to_wait = 0;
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

}  // namespace

void ConsiderHugePages(tf::Var* variable) {
  static auto* const plan = new HugePagePlan;
  const auto bytes = static_cast<int64_t>(variable->tensor()->TotalBytes());
  if (bytes >= cpu::kMinHugeTableBytes && plan->IsDue(variable)) {
    cpu::MoveToHugePages(variable->tensor()->data(), bytes);
  }
}

}  // namespace tf_embeddingbag
