// The base of the CPU's OpKernels.

#ifndef KERNELS_TENSORFLOW_CPU_CPU_OP_H_
#define KERNELS_TENSORFLOW_CPU_CPU_OP_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_embeddingbag {

// An OpKernel that runs on the intra-op pool, and for which running out of scratch is an error.
class CpuOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) final;

 private:
  virtual absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const = 0;
};

// An op with one boolean attribute.
class FlaggedOp : public CpuOp {
 public:
  FlaggedOp(tf::OpKernelConstruction* context, absl::string_view name) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr(name, &flag_));
  }

 protected:
  bool flag() const { return flag_; }

 private:
  bool flag_ = false;
};

// As cpu::RunBalanced. Returns the first job's error, whichever thread met one first.
absl::Status RunJobs(const std::vector<double>& costs, const cpu::Threads& threads,
                     absl::FunctionRef<absl::Status(int job, const cpu::Threads& threads)> run);

template <typename Visit>
absl::Status VisitElementType(tf::DataType dtype, const Visit& visit) {
  return VisitAs<cpu::Float16, cpu::BFloat16>(dtype, visit);
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_CPU_CPU_OP_H_
