#include "kernels/lookup_inputs.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group.h"
#include "kernels/cpu_op.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

absl::StatusOr<Splits> CheckRowSplits(const tf::Tensor& row_splits, const tf::Tensor& indices) {
  if (indices.dims() != 1) {
    return Invalid("With row_splits, indices must be a vector, but has shape ",
                   indices.shape().DebugString(), ".");
  }
  if (row_splits.dims() != 1 || row_splits.NumElements() == 0) {
    return Invalid("row_splits must be a vector of at least one element, but has shape ",
                   row_splits.shape().DebugString(), ".");
  }
  const auto* offsets = DataOf<const int64_t>(row_splits);
  const int64_t bags = row_splits.NumElements() - 1;
  if (offsets[0] != 0) return Invalid("row_splits must start at 0, not at ", offsets[0], ".");
  for (int64_t bag = 0; bag < bags; ++bag) {
    if (offsets[bag] > offsets[bag + 1]) {
      return Invalid("row_splits must not decrease, but row_splits[", bag, "] = ", offsets[bag],
                     " is followed by ", offsets[bag + 1], ".");
    }
  }
  if (offsets[bags] != indices.NumElements()) {
    return Invalid("row_splits must end at the number of ids, ", indices.NumElements(), ", not at ",
                   offsets[bags], ".");
  }
  return Splits::Ragged(bags, offsets);
}

// The axes [begin, end) of a shape. Their product can overflow where another axis is empty.
absl::StatusOr<tf::TensorShape> Axes(const tf::TensorShape& shape, int begin, int end) {
  tf::TensorShape axes;
  for (int axis = begin; axis < end; ++axis) {
    TF_RETURN_IF_ERROR(axes.AddDimWithStatus(shape.dim_size(axis)));
  }
  return axes;
}

std::string Coordinates(const tf::TensorShape& shape, int64_t position) {
  std::vector<int64_t> coordinates(shape.dims());
  for (int axis = shape.dims() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % shape.dim_size(axis);
    position /= shape.dim_size(axis);
  }
  return absl::StrJoin(coordinates, ", ");
}

}  // namespace

absl::StatusOr<Combiner> ParseCombiner(absl::string_view name) {
  if (name == "sum") return Combiner::kSum;
  if (name == "mean") return Combiner::kMean;
  if (name == "sqrtn") return Combiner::kSqrtN;
  if (name == "max") return Combiner::kMax;
  return Invalid("combiner must be 'sum', 'mean', 'sqrtn' or 'max', not '", name, "'.");
}

absl::Status CheckCount(int64_t count, absl::string_view what) {
  if (count <= kMaxCount) return absl::OkStatus();
  return Invalid("One call takes at most ", kMaxCount, " ", what, ", not ", count, ".");
}

absl::StatusOr<TableShape> TableShape::Of(const tf::Tensor& table) {
  if (table.dims() < 1) return Invalid("The table must have at least one axis, but is a scalar.");
  TableShape shape;
  TF_ASSIGN_OR_RETURN(shape.row_shape, Axes(table.shape(), 1, table.dims()));
  shape.rows = table.dim_size(0);
  shape.width = shape.row_shape.num_elements();
  // Only a table without elements can be this large.
  if (shape.rows > cpu::kMaxKeyLimit || shape.width > cpu::kMaxKeyLimit) {
    return Invalid("The table can have at most ", cpu::kMaxKeyLimit,
                   " rows, and as many columns, but has shape ", table.shape().DebugString(), ".");
  }
  return shape;
}

absl::StatusOr<tf::TensorShape> TableShape::RowsFor(tf::TensorShape outer) const {
  TF_RETURN_IF_ERROR(outer.AppendShapeWithStatus(row_shape));
  return outer;
}

absl::Status CheckWeights(const tf::Tensor& weights, const tf::Tensor& indices,
                          tf::DataType table_dtype) {
  const tf::DataType expected = AccumulatorType(table_dtype);
  if (weights.dtype() != expected) {
    return Invalid("For a table of ", tf::DataTypeString(table_dtype), ", weights must be ",
                   tf::DataTypeString(expected), ", not ", tf::DataTypeString(weights.dtype()),
                   ".");
  }
  if (weights.shape() != indices.shape()) {
    return Invalid("weights must have the shape of indices, ", indices.shape().DebugString(),
                   ", but has shape ", weights.shape().DebugString(), ".");
  }
  return absl::OkStatus();
}

absl::StatusOr<LookupInputs> LookupInputs::Check(const tf::Tensor& table, const tf::Tensor& indices,
                                                 const tf::Tensor* row_splits,
                                                 const tf::Tensor* weights,
                                                 const Pooling& pooling) {
  LookupInputs inputs;
  inputs.table = table.data();
  TF_ASSIGN_OR_RETURN(inputs.table_shape, TableShape::Of(table));
  inputs.ids = IdsOf(indices);
  inputs.ids_shape = indices.shape();
  inputs.ragged = row_splits != nullptr;
  inputs.pooling = pooling;

  tf::TensorShape bags_shape;
  if (row_splits) {
    TF_ASSIGN_OR_RETURN(inputs.splits, CheckRowSplits(*row_splits, indices));
    bags_shape = tf::TensorShape({inputs.splits.groups()});
  } else {
    const int last = indices.dims() - 1;
    if (last < 0) return Invalid("indices must have at least one axis to pool, but is a scalar.");
    TF_ASSIGN_OR_RETURN(bags_shape, Axes(indices.shape(), 0, last));
    inputs.splits = Splits::Uniform(bags_shape.num_elements(), indices.dim_size(last));
  }
  TF_RETURN_IF_ERROR(CheckCount(inputs.splits.groups(), "bags"));
  TF_RETURN_IF_ERROR(CheckCount(indices.NumElements(), "ids"));
  TF_ASSIGN_OR_RETURN(inputs.output_shape, inputs.table_shape.RowsFor(bags_shape));

  if (weights) {
    TF_RETURN_IF_ERROR(CheckWeights(*weights, indices, table.dtype()));
    inputs.weighted = true;
    inputs.weights = weights->data();
  }
  return inputs;
}

absl::Status LookupInputs::CheckLikeOutput(absl::string_view name, const tf::Tensor& tensor) const {
  if (tensor.shape() == output_shape) return absl::OkStatus();
  return Invalid(name, " must have the shape of the output, ", output_shape.DebugString(),
                 ", but has shape ", tensor.shape().DebugString(), ".");
}

absl::Status LookupInputs::BadIdError() const {
  const IdFilter filter(pooling, table_shape.rows);
  const int64_t position = filter.FindError(ids, 0, splits.positions()).value_or(0);
  const int64_t bag = splits.GroupOf(position);
  const std::string where = ragged ? absl::StrCat("bag ", bag, ", entry ", position - splits[bag])
                                   : Coordinates(ids_shape, position);
  const int64_t id = ids[position];
  return Invalid(
      DescribeBadId(where, id, table_shape.rows),
      pooling.padded ? "" : absl::StrCat(" If it marks padding, pass padding_index=", id, "."),
      " To leave out all such ids, pass out_of_range='skip'.");
}

std::string DescribeBadId(absl::string_view where, int64_t id, int64_t rows) {
  return absl::StrCat("indices[", where, "] = ", id, " is outside the table's rows [0, ", rows,
                      ").");
}

}  // namespace tf_embeddingbag
