// EmbeddingBag and EmbeddingBagGrad, for tensors and for variables.

#include "absl/status/status.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/lookup/forward.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/cpu/lookup_op.h"
#include "kernels/tensorflow/readers/gradient_reader.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class EmbeddingBagOp final : public LookupOp {
 public:
  using LookupOp::LookupOp;

 private:
  absl::Status RunTable(const Call& call, const LookupInputs& inputs,
                        const cpu::Threads& threads) const override {
    return VisitElementType(dtype(), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto pooled, AllocatePooled<T>(call, inputs));
      const bool valid =
          cpu::Forward<T>::Run(inputs.As<T>(), pooled.output, pooled.argmax, threads);
      return valid ? absl::OkStatus() : inputs.BadIdError();
    });
  }
};

class EmbeddingBagGradOp final : public LookupOp {
 public:
  explicit EmbeddingBagGradOp(tf::OpKernelConstruction* context)
      : LookupOp(context), gradient_(context) {}

 private:
  double Cost(const LookupInputs& inputs) const override {
    const TableShape& table = inputs.table_shape;
    const double written = gradient_.dense() ? table.rows * table.width : 0;
    return LookupOp::Cost(inputs) + written * tf::DataTypeSize(dtype());
  }

  absl::Status RunTable(const Call& call, const LookupInputs& inputs,
                        const cpu::Threads& threads) const override {
    return VisitElementType(dtype(), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto upstream, GradientReader::ReadUpstream<T>(call, inputs));
      TF_ASSIGN_OR_RETURN(const auto gradients, gradient_.Allocate<T>(call, inputs));
      const bool valid = cpu::Backward<T>::Run(inputs.As<T>(), upstream, gradients, threads);
      return valid ? absl::OkStatus() : inputs.BadIdError();
    });
  }

  GradientReader gradient_;
};

REGISTER_KERNEL_BUILDER(Name("EmbeddingBag").Device(tf::DEVICE_CPU), EmbeddingBagOp);
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBag").Device(tf::DEVICE_CPU), EmbeddingBagOp);
REGISTER_KERNEL_BUILDER(Name("EmbeddingBagGrad").Device(tf::DEVICE_CPU), EmbeddingBagGradOp);
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBagGrad").Device(tf::DEVICE_CPU),
                        EmbeddingBagGradOp);

}  // namespace
}  // namespace tf_embeddingbag
