// Sums of a sparse tensor whose first axes are sparse, and whose other axes, if any, are dense.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

absl::Status CooSumShape(InferenceContext* c) {
  using Op = at::CooSum;
  std::vector<int64_t> axes;
  bool keepdims = false;
  ShapeHandle indices;
  ShapeHandle values;
  ShapeHandle dense_shape;
  DimensionHandle entries;
  TF_RETURN_IF_ERROR(c->GetAttr("axes", &axes));
  TF_RETURN_IF_ERROR(c->GetAttr("keepdims", &keepdims));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kIndices), 2, &indices));
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(Op::kValues), 1, &values));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kDenseShape), 1, &dense_shape));
  TF_RETURN_IF_ERROR(c->Merge(c->Dim(indices, 0), c->Dim(values, 0), &entries));
  c->set_output(Op::kOutputIndices, c->UnknownShapeOfRank(2));
  c->set_output(Op::kOutputValues, c->UnknownShape());
  c->set_output(Op::kGroupOf, c->Vector(entries));
  if (!InferenceContext::ValueKnown(c->Dim(indices, 1)) || !InferenceContext::RankKnown(values)) {
    return absl::OkStatus();
  }

  const int64_t sparse_rank = InferenceContext::Value(c->Dim(indices, 1));
  const int64_t kept = sparse_rank - std::count_if(axes.begin(), axes.end(), [=](int64_t axis) {
                         return axis < sparse_rank;
                       });
  if (kept < 0) return absl::InvalidArgumentError("axes must be distinct and not negative.");
  std::vector<DimensionHandle> output = {kept == 0 ? c->MakeDim(1) : c->UnknownDim()};
  for (int i = 1; i < InferenceContext::Rank(values); ++i) {
    const bool summed = std::count(axes.begin(), axes.end(), sparse_rank + i - 1) > 0;
    if (!summed || keepdims) output.push_back(summed ? c->MakeDim(1) : c->Dim(values, i));
  }
  c->set_output(Op::kOutputIndices, c->Matrix(output[0], keepdims ? sparse_rank : kept));
  c->set_output(Op::kOutputValues, c->MakeShape(output));
  return absl::OkStatus();
}

// Sums over `axes`, which are distinct and in [0, rank). With `keepdims` they stay, with size 1.
//
//   indices         [entries, sparse_rank], in any order, with repeats
//   values          [entries, dense axes...]
//   dense_shape     [rank]: the sizes of the sparse axes, then of the dense ones
//   output_indices  [groups, remaining sparse axes], unique and in lexicographic order. If every
//                   sparse axis is summed there is exactly one group, even without entries.
//   output_values   [groups, remaining dense axes...]
//   group_of        [entries]: the row of the outputs that each entry went into
REGISTER_OP("CooSum")
    .Input("indices: int64")
    .Input("values: T")
    .Input("dense_shape: int64")
    .Output("output_indices: int64")
    .Output("output_values: T")
    .Output("group_of: int32")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("axes: list(int)")
    .Attr("keepdims: bool = false")
    .SetShapeFn(CooSumShape);

// Internal: the gradient of CooSum's values. `summed` are the axes of `values` that were summed,
// and `grad` has the shape of `output_values`, with or without them.
REGISTER_OP("CooSumGrad")
    .Input("grad: T")
    .Input("group_of: int32")
    .Input("values_shape: int64")
    .Output("values_grad: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("summed: list(int)")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::CooSumGrad;
      ShapeHandle values;
      TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(Op::kValuesShape, &values));
      c->set_output(Op::kValuesGrad, values);
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tf_embeddingbag
