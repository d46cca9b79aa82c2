// RoutedMatmul and its gradient.

#include "absl/status/status.h"
#include "kernels/core/routed.h"
#include "kernels/cuda/routed/routed.h"
#include "kernels/tensorflow/gpu/gpu_op.h"
#include "kernels/tensorflow/readers/routed_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag::gpu {
namespace {

// `Reader` says which of the two ops it is.
template <typename Reader>
class RoutedOp final : public GpuOp {
 public:
  explicit RoutedOp(tf::OpKernelConstruction* context) : GpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return VisitElementType(input_type(at::RoutedMatmul::kX), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto job, reader_.template Read<T>(context));
      if (cuda::Routed<T>::Run(job, device)) return absl::OkStatus();
      return CheckRoutes(device.OnHost(context->input(at::RoutedMatmul::kRoutes)),
                         job.weights.rows);
    });
  }

  Reader reader_;
};

EB_REGISTER_GPU_KERNEL("RoutedMatmul", RoutedOp<RoutedReader>, );
EB_REGISTER_GPU_KERNEL("RoutedMatmulGrad", RoutedOp<RoutedGradientReader>, );

}  // namespace
}  // namespace tf_embeddingbag::gpu
