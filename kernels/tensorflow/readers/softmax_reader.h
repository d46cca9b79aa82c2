// Reads the inputs that LogSumExpOfScores and its gradient share.

#ifndef KERNELS_TENSORFLOW_READERS_SOFTMAX_READER_H_
#define KERNELS_TENSORFLOW_READERS_SOFTMAX_READER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/core/retrieval.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

template <typename V>
absl::StatusOr<Softmax<V>> ReadSoftmax(tf::OpKernelContext* context) {
  using Op = at::LogSumExpOfScores;
  const tf::Tensor& queries = context->input(Op::kQueries);
  const tf::Tensor& rows = context->input(Op::kRows);
  const int64_t width = queries.dims() == 2 ? queries.dim_size(1) : 0;
  if (width == 0 || rows.dims() != 2 || rows.dim_size(1) != width) {
    return Invalid("queries and rows must be matrices of one width, at least 1, but have shapes ",
                   queries.shape().DebugString(), " and ", rows.shape().DebugString(), ".");
  }
  const tf::Tensor& targets = context->input(Op::kTargets);
  const tf::Tensor& ids = context->input(Op::kIds);
  const tf::Tensor& biases = context->input(Op::kBiases);
  TF_RETURN_IF_ERROR(
      CheckShape(targets, {queries.dim_size(0)}, "targets must be one for each query"));
  TF_RETURN_IF_ERROR(CheckShape(ids, {rows.dim_size(0)}, "ids must be one for each row"));
  TF_RETURN_IF_ERROR(CheckShape(biases, {rows.dim_size(0)}, "biases must be one for each row"));
  return Softmax<V>{{MatrixOf<const V>(queries, width), DataOf<const int64_t>(targets)},
                    {MatrixOf<const V>(rows, width), DataOf<const int64_t>(ids)},
                    DataOf<const V>(biases)};
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_SOFTMAX_READER_H_
