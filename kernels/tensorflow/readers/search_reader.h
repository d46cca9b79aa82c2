// Reads TopRows in all its forms, and allocates its outputs.

#ifndef KERNELS_TENSORFLOW_READERS_SEARCH_READER_H_
#define KERNELS_TENSORFLOW_READERS_SEARCH_READER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/quantized.h"
#include "kernels/core/retrieval.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "kernels/tensorflow/readers/quantized_reader.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

template <typename T>
struct SearchAndResults : Search<T> {
  Accumulator<T>* scores = nullptr;
  int64_t* ids = nullptr;
};

class SearchReader {
  using Op = at::TopRows;

 public:
  explicit SearchReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_OK(context, context->GetAttr("k", &k_));
    OP_REQUIRES_OK(context, context->GetAttr("normalize", &normalize_));
    OP_REQUIRES_OK(context, context->GetAttr("bits", &bits_));
    OP_REQUIRES_OK(context, CheckLayoutVersion(context));
    OP_REQUIRES_OK(context, CheckCount(k_, "results for each query"));
    OP_REQUIRES(context, dtype_ == tf::DT_INT8 ? bits_ == 8 || bits_ == 4 : bits_ == 0,
                Invalid("bits must be 8 or 4 for int8 and 0 for floats, not ", bits_, "."));
    OP_REQUIRES(context, context->input_type(Op::kQueries) == AccumulatorType(dtype_),
                Invalid("queries must be ", tf::DataTypeString(AccumulatorType(dtype_)), "."));
  }

  tf::DataType dtype() const { return dtype_; }

  template <typename T>
  absl::StatusOr<SearchAndResults<T>> Read(tf::OpKernelContext* context,
                                           Matrix<const T> rows) const {
    const tf::Tensor& queries = context->input(Op::kQueries);
    const tf::Tensor& hidden = context->input(Op::kHidden);
    TF_RETURN_IF_ERROR(CheckWidth(queries, rows.width));
    SearchAndResults<T> search;
    search.queries = MatrixOf<const Accumulator<T>>(queries, queries.dim_size(1));
    search.rows = rows;
    search.bits = bits_;
    search.normalize = normalize_;
    search.k = k_;
    search.excluded = DataOf<const int64_t>(context->input(Op::kExcluded));
    search.hidden = {DataOf<const int64_t>(hidden), 1, hidden.NumElements()};
    TF_ASSIGN_OR_RETURN(search.pooling.max_norm, ReadMaxNorm(context->input(Op::kMaxNorm)));
    TF_ASSIGN_OR_RETURN(search.exclusions, ReadExclusions(context, search.queries.rows));

    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape({search.queries.rows, k_}, &shape));
    TF_ASSIGN_OR_RETURN(auto* scores, AllocateOutput(context, Op::kScores, shape));
    TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, Op::kIds, shape));
    search.scores = DataOf<Accumulator<T>>(*scores);
    search.ids = DataOf<int64_t>(*ids);
    return search;
  }

 private:
  absl::Status CheckWidth(const tf::Tensor& queries, int64_t stored) const {
    const int64_t width = queries.dims() == 2 ? queries.dim_size(1) : 0;
    const bool is_sound = width >= 1 && width <= kMaxRows;
    if (is_sound && stored == (bits_ == 0 ? width : RowLayout{bits_, width}.RowBytes())) {
      return CheckCount(queries.dim_size(0), "queries");
    }
    return Invalid("queries must be [batch, width] with a width of at least 1, for rows of ",
                   stored, bits_ == 0 ? " values" : " bytes", ", but has shape ",
                   queries.shape().DebugString(), ".");
  }

  static absl::StatusOr<Splits> ReadExclusions(tf::OpKernelContext* context, int64_t batch) {
    const tf::Tensor& row_splits = context->input(Op::kRowSplits);
    const int64_t count = context->input(Op::kExcluded).NumElements();
    if (row_splits.NumElements() == 0 && count == 0) return Splits::Uniform(batch, 0);
    if (row_splits.NumElements() != batch + 1) {
      return Invalid("exclude must have a bag for each of the ", batch, " queries, but has ",
                     row_splits.NumElements() - 1, ".");
    }
    const Splits splits = Splits::Ragged(batch, DataOf<const int64_t>(row_splits));
    if (!splits.FindError(count)) return splits;
    return Invalid("The row_splits of exclude must rise from 0 to the number of ids, ", count, ".");
  }

  tf::DataType dtype_ = tf::DT_FLOAT;
  int64_t k_ = 0;
  bool normalize_ = false;
  int bits_ = 0;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_SEARCH_READER_H_
