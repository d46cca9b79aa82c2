#include "kernels/cpu_op.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "kernels/cpu/threads.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tf_embeddingbag {
namespace {

// Tasks that several threads take from. Unlike TensorFlow's Shard(), it does not wait for a helper
// that the pool has yet to start: one that comes late finds nothing left, and touches only this.
class Job {
 public:
  Job(int64_t tasks, int threads, const std::function<void(int64_t)>& task)
      : tasks_(tasks), threads_(threads), task_(task) {}

  void Work() {
    for (int64_t begin = next_; begin < tasks_; begin = next_) {
      // Runs that shrink towards the end: threads finish together, yet mostly write far apart,
      // and so do not fault in the same huge page at once.
      const int64_t end = begin + cpu::CeilDiv(tasks_ - begin, int64_t{4} * threads_);
      if (!next_.compare_exchange_weak(begin, end)) continue;
      try {
        for (int64_t i = begin; i < end; ++i) task_(i);
      } catch (const std::bad_alloc&) {
        out_of_memory_ = true;
      }
      if (done_.fetch_add(end - begin) == tasks_ - (end - begin)) finished_.Notify();
    }
  }

  void Wait() {
    // The last task is short, and waking from sleep would take longer than it.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (!finished_.HasBeenNotified() && std::chrono::steady_clock::now() < deadline) {
    }
    finished_.WaitForNotification();
    if (out_of_memory_) throw std::bad_alloc();
  }

 private:
  const int64_t tasks_;
  const int threads_;
  const std::function<void(int64_t)>& task_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> out_of_memory_ = false;
  absl::Notification finished_;
};

class IntraOpThreads final : public cpu::Threads {
 public:
  explicit IntraOpThreads(tf::OpKernelContext* context)
      : pool_(*context->device()->tensorflow_cpu_worker_threads()) {}

  int count() const override {
    return std::max(1, std::min(pool_.num_threads, tf::GetPerThreadMaxParallelism()));
  }

  void Run(int64_t tasks, const std::function<void(int64_t)>& task) const override {
    const auto threads = static_cast<int>(std::min<int64_t>(count(), tasks));
    if (threads <= 1) {
      for (int64_t i = 0; i < tasks; ++i) task(i);
      return;
    }
    const auto job = std::make_shared<Job>(tasks, threads, task);
    for (int helper = 1; helper < threads; ++helper)
      pool_.workers->Schedule([job] { job->Work(); });
    job->Work();
    job->Wait();
  }

 private:
  const tf::DeviceBase::CpuWorkerThreads& pool_;
};

}  // namespace

void CpuOp::Compute(tf::OpKernelContext* context) {
  // As the pool's threads do, or a result would depend on which thread took its task.
  const tf::port::ScopedFlushDenormal flush_denormals;
  try {
    OP_REQUIRES_OK(context, Run(context, IntraOpThreads(context)));
  } catch (const std::bad_alloc&) {
    context->SetStatus(absl::ResourceExhaustedError("Out of host memory."));
  }
}

}  // namespace tf_embeddingbag
