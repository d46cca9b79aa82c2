// Reads RoutedMatmul and its gradient, and allocates their outputs.

#ifndef KERNELS_TENSORFLOW_READERS_ROUTED_READER_H_
#define KERNELS_TENSORFLOW_READERS_ROUTED_READER_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/pooling.h"
#include "kernels/core/routed.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// The routes must be on the host.
inline absl::Status CheckRoutes(const tf::Tensor& routes, int64_t count) {
  const Ids ids = IdsOf(routes);
  const auto position = IdFilter(Pooling(), count).FindError(ids, 0, routes.NumElements());
  if (!position) return absl::OkStatus();
  const std::string where = DescribePosition(*position, routes.shape());
  return Invalid("routes", where.empty() ? "" : absl::StrCat("[", where, "]"), " = ",
                 ids[*position], " is outside the routes [0, ", count, ").");
}

// The sizes of a routed matmul whose x, weights and routes fit together.
struct RoutedShapes {
  using Op = at::RoutedMatmul;

  static absl::StatusOr<RoutedShapes> Of(tf::OpKernelContext* context) {
    const tf::Tensor& x = context->input(Op::kX);
    const tf::Tensor& weights = context->input(Op::kWeights);
    const tf::Tensor& routes = context->input(Op::kRoutes);
    if (x.dims() < 1 || weights.dims() != 3 || x.dim_size(x.dims() - 1) != weights.dim_size(1)) {
      return Invalid("x must be [..., in] and weights [routes, in, out], but they have the shapes ",
                     x.shape().DebugString(), " and ", weights.shape().DebugString(), ".");
    }
    RoutedShapes sizes{routes.NumElements(), weights.dim_size(0), weights.dim_size(1),
                       weights.dim_size(2), x.shape()};
    sizes.output.RemoveLastDims(1);
    TF_RETURN_IF_ERROR(
        CheckShape(routes, sizes.output, "routes must have the shape of x without its last axis"));
    TF_RETURN_IF_ERROR(CheckCount(sizes.rows, "rows"));
    TF_RETURN_IF_ERROR(CheckCount(sizes.routes, "routes"));
    TF_RETURN_IF_ERROR(sizes.output.AddDimWithStatus(sizes.out));
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape({sizes.routes, sizes.out}, &sizes.bias));
    return sizes;
  }

  template <typename T>
  RoutedOperands<T> Operands(tf::OpKernelContext* context) const {
    return {IdsOf(context->input(Op::kRoutes)),
            {DataOf<const T>(context->input(Op::kX)), rows, in},
            RowsOf<const T>(context->input(Op::kWeights))};
  }

  int64_t rows;
  int64_t routes;
  int64_t in;
  int64_t out;
  tf::TensorShape output;
  tf::TensorShape bias = {};
};

class RoutedReader {
 public:
  using Op = at::RoutedMatmul;

  explicit RoutedReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("biased", &biased_));
  }

  template <typename T>
  absl::StatusOr<RoutedProduct<T>> Read(tf::OpKernelContext* context) const {
    const tf::Tensor& bias = context->input(Op::kBias);
    TF_ASSIGN_OR_RETURN(const auto shapes, RoutedShapes::Of(context));
    if (biased_) TF_RETURN_IF_ERROR(CheckShape(bias, shapes.bias, "bias must be [routes, out]"));
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kOutput, shapes.output));
    return RoutedProduct<T>{shapes.Operands<T>(context),
                            biased_ ? RowsOf<const T>(bias) : Matrix<const T>{},
                            {DataOf<T>(*output), shapes.rows, shapes.out}};
  }

 private:
  bool biased_ = false;
};

class RoutedGradientReader {
 public:
  using Op = at::RoutedMatmulGrad;

  explicit RoutedGradientReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("wants_x_grad", &wants_x_));
    OP_REQUIRES_OK(context, context->GetAttr("wants_weights_grad", &wants_weights_));
    OP_REQUIRES_OK(context, context->GetAttr("wants_bias_grad", &wants_bias_));
  }

  template <typename T>
  absl::StatusOr<RoutedGradients<T>> Read(tf::OpKernelContext* context) const {
    const tf::TensorShape& x_shape = context->input(Op::kX).shape();
    const tf::TensorShape& weights_shape = context->input(Op::kWeights).shape();
    const tf::Tensor& grad = context->input(Op::kGrad);
    TF_ASSIGN_OR_RETURN(const auto shapes, RoutedShapes::Of(context));
    TF_RETURN_IF_ERROR(CheckShape(grad, shapes.output, "grad must have the shape of the output"));
    TF_ASSIGN_OR_RETURN(auto* x, AllocateOutputIf(wants_x_, context, Op::kXGrad, x_shape));
    TF_ASSIGN_OR_RETURN(auto* weights,
                        AllocateOutputIf(wants_weights_, context, Op::kWeightsGrad, weights_shape));
    TF_ASSIGN_OR_RETURN(auto* bias,
                        AllocateOutputIf(wants_bias_, context, Op::kBiasGrad, shapes.bias));
    return RoutedGradients<T>{shapes.Operands<T>(context),
                              {DataOf<const T>(grad), shapes.rows, shapes.out},
                              MatrixOf<T>(*x, shapes.in),
                              RowsOf<T>(*weights),
                              RowsOf<T>(*bias)};
  }

 private:
  bool wants_x_ = true;
  bool wants_weights_ = true;
  bool wants_bias_ = true;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_ROUTED_READER_H_
