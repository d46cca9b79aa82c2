// The ops behind the optimizers. They are internal: they appear only in training steps, and may
// change between releases.
//
// A sparse gradient is a vector of `indices` and a row of `values` for each. Values are double for
// a double table and float for the others.

#include "absl/status/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

// Updates the rows of `table` and of its `slots` that `indices` names, or on an error nothing.
// kernels/core/rules.h names the rules, and lists the settings and slots of each. `seed` and
// `earlier_steps` choose the noise with which a 16-bit table is rounded.
REGISTER_OP("ResourceSparseUpdate")
    .Input("table: resource")
    .Input("slots: num_slots * resource")
    .Input("indices: Tindices")
    .Input("values: Tvalues")
    .Input("learning_rate: Trate")
    .Input("earlier_steps: int64")
    .Input("weight_decay: double")
    .Input("settings: double")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("num_slots: int >= 0")
    .Attr("Tindices: {int32, int64}")
    .Attr("Tvalues: {float, double}")
    .Attr("Trate: {float, double}")
    .Attr("rule: string")
    .Attr("seed: int = 0")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

// Adds up the values of equal indices, which are in [0, num_rows). The result ascends.
REGISTER_OP("MergeSlices")
    .Input("indices: Tindices")
    .Input("values: Tvalues")
    .Input("num_rows: int64")
    .Output("merged_indices: int64")
    .Output("merged_values: Tvalues")
    .Attr("Tindices: {int32, int64}")
    .Attr("Tvalues: {float, double}")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      const auto count = c->UnknownDim();
      ShapeHandle values;
      TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(1), 1, &values));
      TF_RETURN_IF_ERROR(c->ReplaceDim(values, 0, count, &values));
      c->set_output(0, c->Vector(count));
      c->set_output(1, values);
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tf_embeddingbag
