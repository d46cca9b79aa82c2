// Ops that send each row through the matrix that its route names.

#include "absl/status/status.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

// output[i] = x[i] × weights[routes[i]] + bias[routes[i]].
//
//   x        [..., in]
//   weights  [num_routes, in, out]
//   routes   [...], each in [0, num_routes)
//   bias     [num_routes, out]; ignored unless `biased`
//   output   [..., out]
REGISTER_OP("RoutedMatmul")
    .Input("x: T")
    .Input("weights: T")
    .Input("routes: Troutes")
    .Input("bias: T")
    .Output("output: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("Troutes: {int32, int64}")
    .Attr("biased: bool = false")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::RoutedMatmul;
      ShapeHandle x;
      ShapeHandle weights;
      ShapeHandle output;
      DimensionHandle inner;
      TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(Op::kX), 1, &x));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kWeights), 3, &weights));
      TF_RETURN_IF_ERROR(c->Merge(c->Dim(x, -1), c->Dim(weights, 1), &inner));
      TF_RETURN_IF_ERROR(c->Subshape(x, 0, -1, &output));
      TF_RETURN_IF_ERROR(c->Merge(output, c->input(Op::kRoutes), &output));
      TF_RETURN_IF_ERROR(c->Concatenate(output, c->Vector(c->Dim(weights, 2)), &output));
      c->set_output(Op::kOutput, output);
      return absl::OkStatus();
    });

// Internal: the gradients of RoutedMatmul. One that is not wanted has the shape [0].
REGISTER_OP("RoutedMatmulGrad")
    .Input("x: T")
    .Input("weights: T")
    .Input("routes: Troutes")
    .Input("grad: T")
    .Output("x_grad: T")
    .Output("weights_grad: T")
    .Output("bias_grad: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("Troutes: {int32, int64}")
    .Attr("wants_x_grad: bool = true")
    .Attr("wants_weights_grad: bool = true")
    .Attr("wants_bias_grad: bool = true")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::RoutedMatmulGrad;
      ShapeHandle weights;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kWeights), 3, &weights));
      const ShapeHandle shapes[] = {c->input(Op::kX), weights,
                                    c->Matrix(c->Dim(weights, 0), c->Dim(weights, 2))};
      const char* const flags[] = {"wants_x_grad", "wants_weights_grad", "wants_bias_grad"};
      for (int output = 0; output < c->num_outputs(); ++output) {
        bool wanted = false;
        TF_RETURN_IF_ERROR(c->GetAttr(flags[output], &wanted));
        c->set_output(output, wanted ? shapes[output] : c->Vector(0));
      }
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tf_embeddingbag
