// Ops that score queries against all rows of a table, and never store the scores. They have kernels
// for the CPU alone.

#include <cstdint>

#include "absl/status/status.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

// output[i] = log Σ exp(queries[i] · rows[j] + biases[j]), over all j with ids[j] ≠ targets[i].
//
//   queries  [batch, width], with `targets` [batch]
//   rows     [count, width], with `ids` and `biases` [count]
//   means    [batch, width]: the rows' mean under each softmax, for the gradient alone
REGISTER_OP("LogSumExpOfScores")
    .Input("queries: T")
    .Input("targets: int64")
    .Input("rows: T")
    .Input("ids: int64")
    .Input("biases: T")
    .Output("output: T")
    .Output("means: T")
    .Attr("T: {float, double}")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::LogSumExpOfScores;
      ShapeHandle queries;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kQueries), 2, &queries));
      c->set_output(Op::kOutput, c->Vector(c->Dim(queries, 0)));
      c->set_output(Op::kMeans, queries);
      return absl::OkStatus();
    });

// Internal: the gradients of LogSumExpOfScores. One that is not wanted has the shape [0].
REGISTER_OP("LogSumExpOfScoresGrad")
    .Input("queries: T")
    .Input("targets: int64")
    .Input("rows: T")
    .Input("ids: int64")
    .Input("biases: T")
    .Input("output: T")
    .Input("means: T")
    .Input("grad: T")
    .Output("queries_grad: T")
    .Output("rows_grad: T")
    .Attr("T: {float, double}")
    .Attr("wants_rows_grad: bool = true")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::LogSumExpOfScoresGrad;
      bool wants_rows = false;
      TF_RETURN_IF_ERROR(c->GetAttr("wants_rows_grad", &wants_rows));
      c->set_output(Op::kQueriesGrad, c->input(Op::kQueries));
      c->set_output(Op::kRowsGrad, wants_rows ? c->input(Op::kRows) : c->Vector(0));
      return absl::OkStatus();
    });

absl::Status TopRowsShape(InferenceContext* c) {
  using Op = at::TopRows;
  ShapeHandle queries;
  int64_t k = 0;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kQueries), 2, &queries));
  TF_RETURN_IF_ERROR(c->GetAttr("k", &k));
  for (const int output : {Op::kScores, Op::kIds}) {
    c->set_output(output, c->Matrix(c->Dim(queries, 0), k));
  }
  return absl::OkStatus();
}

// For each query, the k highest of query · row, and of a tie the smaller id first. A score of NaN
// or −∞ is left out, and where rows run out the score is −∞ and the id −1.
//
//   params      [rows, width]; or with `bits`, quantized rows
//   queries     [batch, width], of float unless T is double
//   excluded    A vector of ids, which `row_splits` deal out to the queries. Both may be empty.
//   hidden      A vector of ids that no query gets
//   max_norm    As in a lookup. With `normalize`, rows are read at unit length instead.
#define EB_REGISTER_TOP_ROWS(name, params_type)         \
  REGISTER_OP(name)                                     \
      .Input("params: " params_type)                    \
      .Input("queries: Tscore")                         \
      .Input("excluded: int64")                         \
      .Input("row_splits: int64")                       \
      .Input("hidden: int64")                           \
      .Input("max_norm: double")                        \
      .Output("scores: Tscore")                         \
      .Output("ids: int64")                             \
      .Attr("T: {half, bfloat16, float, double, int8}") \
      .Attr("Tscore: {float, double}")                  \
      .Attr("k: int >= 1")                              \
      .Attr("normalize: bool = false")                  \
      .Attr("bits: int = 0")                            \
      .Attr("layout_version: int = 1")                  \
      .SetShapeFn(TopRowsShape)

EB_REGISTER_TOP_ROWS("TopRows", "T");
EB_REGISTER_TOP_ROWS("ResourceTopRows", "resource");
// Of one shard of a dynamic table. Its ids are keys.
EB_REGISTER_TOP_ROWS("DynamicTopRows", "resource");

}  // namespace
}  // namespace tf_embeddingbag
