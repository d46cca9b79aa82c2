#include "kernels/tensorflow/cpu/cpu_op.h"

#include <algorithm>
#include <functional>
#include <new>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/runtime/balance.h"
#include "kernels/cpu/runtime/pool.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tf_embeddingbag {
namespace {

class IntraOpThreads final : public cpu::PoolThreads {
 public:
  explicit IntraOpThreads(tf::OpKernelContext* context)
      : pool_(*context->device()->tensorflow_cpu_worker_threads()) {}

  int count() const override {
    return std::max(1, std::min(pool_.num_threads, tf::GetPerThreadMaxParallelism()));
  }

 private:
  void Schedule(std::function<void()> work) const override {
    pool_.workers->Schedule(std::move(work));
  }

  const tf::DeviceBase::CpuWorkerThreads& pool_;
};

}  // namespace

absl::Status RunJobs(const std::vector<double>& costs, const cpu::Threads& threads,
                     absl::FunctionRef<absl::Status(int job, const cpu::Threads& threads)> run) {
  std::vector<absl::Status> outcomes(costs.size());
  cpu::RunBalanced(costs, threads,
                   [&](int job, const cpu::Threads& share) { outcomes[job] = run(job, share); });
  for (const absl::Status& outcome : outcomes) TF_RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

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
