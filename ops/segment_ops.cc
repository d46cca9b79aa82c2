// Ops whose entries each name their bag, in any order.
//
// `num_segments` is a scalar; -1 stands for the largest segment id plus one.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

absl::StatusOr<DimensionHandle> SegmentCount(InferenceContext* c, int input) {
  ShapeHandle scalar;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(input), 0, &scalar));
  const tensorflow::Tensor* known = c->input_tensor(input);
  const int64_t count = known && known->dims() == 0 ? known->scalar<int64_t>()() : -1;
  return count >= 0 ? c->MakeDim(count) : c->UnknownDim();
}

// Pools the rows `indices` of `data` into the segments that `segment_ids` name. `weights` and
// `argmax` are as in EmbeddingBag, with positions counted in the order of SegmentsToBags.
REGISTER_OP("SparseSegmentCombine")
    .Input("data: T")
    .Input("indices: Tindices")
    .Input("segment_ids: Tsegment_ids")
    .Input("weights: Tweights")
    .Input("num_segments: int64")
    .Output("output: T")
    .Output("argmax: int32")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("Tindices: {int32, int64}")
    .Attr("Tsegment_ids: {int32, int64}")
    .Attr("Tweights: {float, double}")
    .Attr("combiner: string = 'sum'")
    .Attr("weighted: bool = false")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::SparseSegmentCombine;
      std::string combiner;
      bool weighted = false;
      ShapeHandle entries;
      ShapeHandle output;
      TF_RETURN_IF_ERROR(c->GetAttr("combiner", &combiner));
      TF_RETURN_IF_ERROR(c->GetAttr("weighted", &weighted));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kIndices), 1, &entries));
      TF_RETURN_IF_ERROR(c->Merge(entries, c->input(Op::kSegmentIds), &entries));
      if (weighted) TF_RETURN_IF_ERROR(c->Merge(entries, c->input(Op::kWeights), &entries));
      TF_ASSIGN_OR_RETURN(const DimensionHandle segments, SegmentCount(c, Op::kNumSegments));
      TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(Op::kData), 1, &output));
      TF_RETURN_IF_ERROR(c->ReplaceDim(output, 0, segments, &output));
      c->set_output(Op::kOutput, output);
      c->set_output(Op::kArgmax, combiner == "max" ? output : c->Vector(0));
      return absl::OkStatus();
    });

// The CSR form of segments: bag b holds the entries order[row_splits[b]:row_splits[b + 1]], which
// keep their order within it.
REGISTER_OP("SegmentsToBags")
    .Input("segment_ids: Tsegment_ids")
    .Input("num_segments: int64")
    .Output("row_splits: int64")
    .Output("order: int64")
    .Attr("Tsegment_ids: {int32, int64}")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::SegmentsToBags;
      ShapeHandle entries;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kSegmentIds), 1, &entries));
      TF_ASSIGN_OR_RETURN(DimensionHandle splits, SegmentCount(c, Op::kNumSegments));
      TF_RETURN_IF_ERROR(c->Add(splits, 1, &splits));
      c->set_output(Op::kRowSplits, c->Vector(splits));
      c->set_output(Op::kOrder, entries);
      return absl::OkStatus();
    });

// Likewise for the entries of a SparseTensor. There is a bag for each position along all axes but
// the last, and the entries within it are ordered along the last.
REGISTER_OP("SparseToBags")
    .Input("indices: int64")
    .Input("dense_shape: int64")
    .Output("row_splits: int64")
    .Output("order: int64")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::SparseToBags;
      ShapeHandle indices;
      ShapeHandle dense_shape;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kIndices), 2, &indices));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kDenseShape), 1, &dense_shape));
      c->set_output(Op::kRowSplits, c->Vector(c->UnknownDim()));
      c->set_output(Op::kOrder, c->Vector(c->Dim(indices, 0)));
      return absl::OkStatus();
    });

// The row splits of a SparseTensor's entries by their first index, which must not decrease. The
// last row is that of the last entry.
REGISTER_OP("SortedRowSplits")
    .Input("indices: int64")
    .Output("row_splits: int64")
    .SetShapeFn([](InferenceContext* c) {
      using Op = at::SortedRowSplits;
      c->set_output(Op::kRowSplits, c->Vector(c->UnknownDim()));
      return absl::OkStatus();
    });

// values[order], for vectors of one length. Values that are in order already are not copied.
REGISTER_OP("ReorderEntries")
    .Input("values: T")
    .Input("order: int64")
    .Output("reordered: T")
    .Attr("T: {int32, int64, float, double}")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::ReorderEntries;
      ShapeHandle entries;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kValues), 1, &entries));
      TF_RETURN_IF_ERROR(c->Merge(entries, c->input(Op::kOrder), &entries));
      c->set_output(Op::kReordered, entries);
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tf_embeddingbag
