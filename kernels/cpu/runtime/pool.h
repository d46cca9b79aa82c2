// Threads on a pool that someone else owns, such as TensorFlow's.

#ifndef KERNELS_CPU_RUNTIME_POOL_H_
#define KERNELS_CPU_RUNTIME_POOL_H_

#include <cstdint>
#include <functional>

#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// The caller works too, and never waits for a helper that the pool has yet to start.
class PoolThreads : public Threads {
 public:
  void Run(int64_t tasks, const std::function<void(int64_t)>& task) const final;

 private:
  // Has a thread of the pool call `work`, perhaps after Run has returned.
  virtual void Schedule(std::function<void()> work) const = 0;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_POOL_H_
