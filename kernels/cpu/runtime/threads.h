// How kernels reach the threads of their caller.

#ifndef KERNELS_CPU_RUNTIME_THREADS_H_
#define KERNELS_CPU_RUNTIME_THREADS_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

namespace tf_embeddingbag::cpu {

inline int64_t CeilDiv(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

class Threads {
 public:
  virtual ~Threads() = default;

  // How many tasks can run at once. It may shape the split of work, but never a result's bits.
  virtual int count() const = 0;

  // Calls task(0) to task(tasks - 1), in any order, and returns when all are done. If a task runs
  // out of memory, throws std::bad_alloc here.
  virtual void Run(int64_t tasks, const std::function<void(int64_t)>& task) const = 0;

  // As Run, for tasks that can fail. Returns whether all of them returned true.
  template <typename Task>
  [[nodiscard]] bool RunAll(int64_t tasks, const Task& task) const {
    std::atomic<bool> succeeded = true;
    Run(tasks, [&](int64_t index) {
      if (!task(index)) succeeded = false;
    });
    return succeeded;
  }

  // Calls visit(begin, end) on the ranges of `grain` items that make up [0, size).
  template <typename Visit>
  void RunRanges(int64_t size, int64_t grain, const Visit& visit) const {
    Run(CeilDiv(size, grain),
        [&](int64_t task) { visit(task * grain, std::min(size, (task + 1) * grain)); });
  }
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_THREADS_H_
