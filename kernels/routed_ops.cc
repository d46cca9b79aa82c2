// RoutedMatmul and its gradient.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/attributes.h"
#include "kernels/core/views.h"
#include "kernels/cpu/routed.h"
#include "kernels/cpu/segments.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

enum Input : uint8_t { kX, kWeights, kRoutes, kBias, kGrad = kBias };

absl::Status CheckShape(const tf::Tensor& tensor, const tf::TensorShape& expected,
                        absl::string_view requirement) {
  if (tensor.shape() == expected) return absl::OkStatus();
  return Invalid(requirement, ", ", expected.DebugString(), ", but has shape ",
                 tensor.shape().DebugString(), ".");
}

// The sizes of a routed matmul whose x, weights and routes fit together.
struct Sizes {
  static absl::StatusOr<Sizes> Check(tf::OpKernelContext* context) {
    const tf::Tensor& x = context->input(kX);
    const tf::Tensor& weights = context->input(kWeights);
    const tf::Tensor& routes = context->input(kRoutes);
    if (x.dims() < 1 || weights.dims() != 3 || x.dim_size(x.dims() - 1) != weights.dim_size(1)) {
      return Invalid("x must be [..., in] and weights [routes, in, out], but they have the shapes ",
                     x.shape().DebugString(), " and ", weights.shape().DebugString(), ".");
    }
    Sizes sizes{routes.NumElements(), weights.dim_size(0), weights.dim_size(1), weights.dim_size(2),
                x.shape()};
    sizes.output.RemoveLastDims(1);
    TF_RETURN_IF_ERROR(
        CheckShape(routes, sizes.output, "routes must have the shape of x without its last axis"));
    TF_RETURN_IF_ERROR(CheckCount(sizes.rows, "rows"));
    TF_RETURN_IF_ERROR(CheckCount(sizes.routes, "routes"));
    TF_RETURN_IF_ERROR(sizes.output.AddDimWithStatus(sizes.out));
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape({sizes.routes, sizes.out}, &sizes.bias));
    return sizes;
  }

  // A row for each route.
  template <typename T>
  Matrix<T> PerRoute(const tf::Tensor& tensor) const {
    return {DataOf<T>(tensor), routes, routes > 0 ? tensor.NumElements() / routes : 0};
  }

  int64_t rows;
  int64_t routes;
  int64_t in;
  int64_t out;
  tf::TensorShape output;
  tf::TensorShape bias = {};
};

std::string DescribePosition(int64_t position, const tf::TensorShape& shape) {
  std::vector<int64_t> index(shape.dims());
  for (int axis = shape.dims() - 1; axis >= 0; position /= shape.dim_size(axis--)) {
    index[axis] = position % shape.dim_size(axis);
  }
  return index.empty() ? "" : absl::StrCat("[", absl::StrJoin(index, ", "), "]");
}

absl::StatusOr<cpu::Routing> GroupByRoute(const tf::Tensor& routes, const Sizes& sizes,
                                          const cpu::Threads& threads) {
  const Ids ids = IdsOf(routes);
  for (int64_t i = 0; i < sizes.rows; ++i) {
    if (ids[i] < 0 || ids[i] >= sizes.routes) {
      return Invalid("routes", DescribePosition(i, routes.shape()), " = ", ids[i],
                     " is outside the routes [0, ", sizes.routes, ").");
    }
  }
  return cpu::GroupPositions(ids, sizes.rows, sizes.routes, threads);
}

class RoutedMatmulOp final : public CpuOp {
 public:
  explicit RoutedMatmulOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("biased", &biased_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& x = context->input(kX);
    const tf::Tensor& bias = context->input(kBias);
    TF_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Check(context));
    if (biased_) TF_RETURN_IF_ERROR(CheckShape(bias, sizes.bias, "bias must be [routes, out]"));
    TF_ASSIGN_OR_RETURN(const auto routing, GroupByRoute(context->input(kRoutes), sizes, threads));
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, 0, sizes.output));
    if (output->NumElements() == 0) return absl::OkStatus();

    return VisitElementType(x.dtype(), [&](auto element) {
      using T = decltype(element);
      cpu::Routed<T>::Forward(routing, MatrixOf<const T>(x, sizes.in),
                              sizes.PerRoute<const T>(context->input(kWeights)),
                              biased_ ? sizes.PerRoute<const T>(bias) : Matrix<const T>{},
                              MatrixOf<T>(*output, sizes.out), threads);
      return absl::OkStatus();
    });
  }

  bool biased_ = false;
};

class RoutedMatmulGradOp final : public CpuOp {
 public:
  explicit RoutedMatmulGradOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("wants_x_grad", &wants_x_));
    OP_REQUIRES_OK(context, context->GetAttr("wants_weights_grad", &wants_weights_));
    OP_REQUIRES_OK(context, context->GetAttr("wants_bias_grad", &wants_bias_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& x = context->input(kX);
    const tf::Tensor& weights = context->input(kWeights);
    const tf::Tensor& grad = context->input(kGrad);
    TF_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Check(context));
    TF_RETURN_IF_ERROR(CheckShape(grad, sizes.output, "grad must have the shape of the output"));
    TF_ASSIGN_OR_RETURN(const auto routing, GroupByRoute(context->input(kRoutes), sizes, threads));
    TF_ASSIGN_OR_RETURN(auto* x_grad, AllocateOutputIf(wants_x_, context, 0, x.shape()));
    TF_ASSIGN_OR_RETURN(auto* weights_grad,
                        AllocateOutputIf(wants_weights_, context, 1, weights.shape()));
    TF_ASSIGN_OR_RETURN(auto* bias_grad, AllocateOutputIf(wants_bias_, context, 2, sizes.bias));

    return VisitElementType(x.dtype(), [&](auto element) {
      using T = decltype(element);
      const auto upstream = MatrixOf<const T>(grad, sizes.out);
      if (x_grad->NumElements() > 0) {
        cpu::Routed<T>::InputGradient(routing, upstream, sizes.PerRoute<const T>(weights),
                                      MatrixOf<T>(*x_grad, sizes.in), threads);
      }
      if (weights_grad->NumElements() > 0) {
        cpu::Routed<T>::WeightsGradient(routing, upstream, MatrixOf<const T>(x, sizes.in),
                                        sizes.PerRoute<T>(*weights_grad), threads);
      }
      if (bias_grad->NumElements() > 0) {
        cpu::Routed<T>::BiasGradient(routing, upstream, sizes.PerRoute<T>(*bias_grad), threads);
      }
      return absl::OkStatus();
    });
  }

  bool wants_x_ = true;
  bool wants_weights_ = true;
  bool wants_bias_ = true;
};

REGISTER_KERNEL_BUILDER(Name("RoutedMatmul").Device(tf::DEVICE_CPU), RoutedMatmulOp);
REGISTER_KERNEL_BUILDER(Name("RoutedMatmulGrad").Device(tf::DEVICE_CPU), RoutedMatmulGradOp);

}  // namespace
}  // namespace tf_embeddingbag
