#include "kernels/cpu/runtime/pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <new>

#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {
namespace {

// Tasks that several threads take from. A helper that comes late finds nothing left, and touches
// only this.
class Job {
 public:
  Job(int64_t tasks, int threads, const std::function<void(int64_t)>& task)
      : tasks_(tasks), threads_(threads), task_(task) {}

  void Work() {
    for (int64_t begin = next_; begin < tasks_; begin = next_) {
      // Runs that shrink towards the end: threads finish together, yet mostly write far apart,
      // and so do not fault in the same huge page at once.
      const int64_t end = begin + CeilDiv(tasks_ - begin, int64_t{4} * threads_);
      if (!next_.compare_exchange_weak(begin, end)) continue;
      try {
        for (int64_t i = begin; i < end; ++i) task_(i);
      } catch (const std::bad_alloc&) {
        out_of_memory_ = true;
      }
      if (done_.fetch_add(end - begin) == tasks_ - (end - begin)) {
        const std::lock_guard lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  void Wait() {
    // The last task is short, and waking from sleep would take longer than it.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (done_ < tasks_ && std::chrono::steady_clock::now() < deadline) {
    }
    if (done_ < tasks_) {
      std::unique_lock lock(mutex_);
      finished_.wait(lock, [this] { return done_ == tasks_; });
    }
    if (out_of_memory_) throw std::bad_alloc();
  }

 private:
  const int64_t tasks_;
  const int threads_;
  const std::function<void(int64_t)>& task_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> out_of_memory_ = false;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

void PoolThreads::Run(int64_t tasks, const std::function<void(int64_t)>& task) const {
  const auto threads = static_cast<int>(std::min<int64_t>(count(), tasks));
  if (threads <= 1) {
    for (int64_t i = 0; i < tasks; ++i) task(i);
    return;
  }
  const auto job = std::make_shared<Job>(tasks, threads, task);
  try {
    for (int helper = 1; helper < threads; ++helper) Schedule([job] { job->Work(); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Earlier helpers are using `task` already, so the job goes on with fewer.
  }
  job->Work();
  job->Wait();
}

}  // namespace tf_embeddingbag::cpu
