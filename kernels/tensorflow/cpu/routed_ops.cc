// RoutedMatmul and its gradient.

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/routed.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/routed/routed.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/routed_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

template <typename T>
absl::StatusOr<cpu::Routing> GroupByRoute(tf::OpKernelContext* context,
                                          const RoutedOperands<T>& operands,
                                          const cpu::Threads& threads) {
  TF_RETURN_IF_ERROR(CheckRoutes(context->input(at::RoutedMatmul::kRoutes), operands.weights.rows));
  return cpu::GroupPositions(operands.routes, operands.x.rows, operands.weights.rows, threads);
}

class RoutedMatmulOp final : public CpuOp {
 public:
  explicit RoutedMatmulOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return VisitElementType(input_type(at::RoutedMatmul::kX), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto product, reader_.Read<T>(context));
      TF_ASSIGN_OR_RETURN(const auto routing, GroupByRoute(context, product, threads));
      if (!product.output.data) return absl::OkStatus();
      cpu::Routed<T>::Forward(routing, product.x, product.weights, product.bias, product.output,
                              threads);
      return absl::OkStatus();
    });
  }

  RoutedReader reader_;
};

class RoutedMatmulGradOp final : public CpuOp {
 public:
  explicit RoutedMatmulGradOp(tf::OpKernelConstruction* context)
      : CpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return VisitElementType(input_type(at::RoutedMatmul::kX), [&](auto element) -> absl::Status {
      using T = decltype(element);
      using Routed = cpu::Routed<T>;
      TF_ASSIGN_OR_RETURN(const auto pass, reader_.Read<T>(context));
      TF_ASSIGN_OR_RETURN(const auto routing, GroupByRoute(context, pass, threads));
      if (pass.x_gradient.data) {
        Routed::InputGradient(routing, pass.upstream, pass.weights, pass.x_gradient, threads);
      }
      if (pass.weights_gradient.data) {
        Routed::WeightsGradient(routing, pass.upstream, pass.x, pass.weights_gradient, threads);
      }
      if (pass.bias_gradient.data) {
        Routed::BiasGradient(routing, pass.upstream, pass.bias_gradient, threads);
      }
      return absl::OkStatus();
    });
  }

  RoutedGradientReader reader_;
};

REGISTER_KERNEL_BUILDER(Name("RoutedMatmul").Device(tf::DEVICE_CPU), RoutedMatmulOp);
REGISTER_KERNEL_BUILDER(Name("RoutedMatmulGrad").Device(tf::DEVICE_CPU), RoutedMatmulGradOp);

}  // namespace
}  // namespace tf_embeddingbag
