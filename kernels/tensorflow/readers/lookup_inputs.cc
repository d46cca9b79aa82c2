#include "kernels/tensorflow/readers/lookup_inputs.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "ops/attributes.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

absl::Status CheckRaggedShapes(const tf::Tensor& row_splits, const tf::Tensor& indices) {
  if (indices.dims() != 1) {
    return Invalid("With row_splits, indices must be a vector, but has shape ",
                   indices.shape().DebugString(), ".");
  }
  if (row_splits.dims() != 1 || row_splits.NumElements() == 0) {
    return Invalid("row_splits must be a vector of at least one element, but has shape ",
                   row_splits.shape().DebugString(), ".");
  }
  return absl::OkStatus();
}

// The axes [begin, end) of a shape. Their product can overflow where another axis is empty.
absl::StatusOr<tf::TensorShape> Axes(const tf::TensorShape& shape, int begin, int end) {
  tf::TensorShape axes;
  for (int axis = begin; axis < end; ++axis) {
    TF_RETURN_IF_ERROR(axes.AddDimWithStatus(shape.dim_size(axis)));
  }
  return axes;
}

}  // namespace

absl::StatusOr<Combiner> ParseCombiner(absl::string_view name) {
  for (size_t i = 0; i < kCombinerNames.size(); ++i) {
    if (name == kCombinerNames[i]) return static_cast<Combiner>(i);
  }
  return Invalid("combiner must be one of '", absl::StrJoin(kCombinerNames, "', '"), "', not '",
                 name, "'.");
}

absl::Status CheckCount(int64_t count, absl::string_view what) {
  if (count <= kMaxCount) return absl::OkStatus();
  return Invalid("One call takes at most ", kMaxCount, " ", what, ", not ", count, ".");
}

absl::Status CheckShape(const tf::Tensor& tensor, const tf::TensorShape& expected,
                        absl::string_view requirement) {
  if (tensor.shape() == expected) return absl::OkStatus();
  return Invalid(requirement, ", ", expected.DebugString(), ", but has shape ",
                 tensor.shape().DebugString(), ".");
}

absl::StatusOr<double> ReadMaxNorm(const tf::Tensor& max_norm) {
  if (max_norm.dims() == 0 && max_norm.scalar<double>()() > 0) return max_norm.scalar<double>()();
  return Invalid("max_norm must be a positive scalar, not ", max_norm.DebugString(), ".");
}

absl::StatusOr<TableShape> TableShape::Of(const tf::Tensor& table) {
  if (table.dims() < 1) {
    return Invalid(
        "The table must have at least one axis, but is a scalar. If it has been quantized or "
        "resized since "
        "this function was traced, trace the function again.");
  }
  TableShape shape;
  TF_ASSIGN_OR_RETURN(shape.row_shape, Axes(table.shape(), 1, table.dims()));
  shape.rows = table.dim_size(0);
  shape.width = shape.row_shape.num_elements();
  if (shape.rows > kMaxRows || shape.width > kMaxRows) {
    return Invalid("The table can have at most ", kMaxRows,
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

absl::StatusOr<LookupInputs> LookupInputs::Of(const tf::Tensor& table, const tf::Tensor& indices,
                                              const tf::Tensor* row_splits,
                                              const tf::Tensor* weights, const Pooling& pooling) {
  TF_ASSIGN_OR_RETURN(const auto table_shape, TableShape::Of(table));
  tf::TensorShape bags_shape;
  if (row_splits) {
    TF_RETURN_IF_ERROR(CheckRaggedShapes(*row_splits, indices));
    bags_shape = tf::TensorShape({row_splits->NumElements() - 1});
  } else {
    const int last = indices.dims() - 1;
    if (last < 0) return Invalid("indices must have at least one axis to pool, but is a scalar.");
    TF_ASSIGN_OR_RETURN(bags_shape, Axes(indices.shape(), 0, last));
  }
  const int64_t bags = bags_shape.num_elements();
  TF_RETURN_IF_ERROR(CheckCount(bags, "bags"));
  TF_RETURN_IF_ERROR(CheckCount(indices.NumElements(), "ids"));
  TF_ASSIGN_OR_RETURN(const auto output_shape, table_shape.RowsFor(bags_shape));
  if (weights) TF_RETURN_IF_ERROR(CheckWeights(*weights, indices, table.dtype()));
  return LookupInputs{table.data(), table_shape, &indices, row_splits,
                      weights,      bags,        pooling,  output_shape};
}

Splits LookupInputs::splits() const {
  return row_splits ? Splits::Ragged(bags, DataOf<const int64_t>(*row_splits))
                    : Splits::Uniform(bags, indices->dim_size(indices->dims() - 1));
}

absl::Status LookupInputs::CheckSplits() const {
  const Splits offsets = splits();
  const auto bad = offsets.FindError(indices->NumElements());
  if (!bad) return absl::OkStatus();
  if (offsets[0] != 0) return Invalid("row_splits must start at 0, not at ", offsets[0], ".");
  if (*bad > 0 && offsets[*bad - 1] > offsets[*bad]) {
    return Invalid("row_splits must not decrease, but row_splits[", *bad - 1,
                   "] = ", offsets[*bad - 1], " is followed by ", offsets[*bad], ".");
  }
  return Invalid("row_splits must end at the number of ids, ", indices->NumElements(), ", not at ",
                 offsets[bags], ".");
}

absl::Status LookupInputs::CheckLikeOutput(absl::string_view name, const tf::Tensor& tensor) const {
  if (tensor.shape() == output_shape) return absl::OkStatus();
  return Invalid(name, " must have the shape of the output, ", output_shape.DebugString(),
                 ", but has shape ", tensor.shape().DebugString(), ".");
}

double LookupInputs::Cost(int64_t element_bytes) const {
  const double rows = indices->NumElements() + bags;
  return rows * (table_shape.width * element_bytes + cpu::kCacheLineBytes);  // Even a short row.
}

absl::Status LookupInputs::CheckIds() const {
  const IdFilter filter(pooling, table_shape.rows);
  const Ids ids = IdsOf(*indices);
  const auto bad = filter.FindError(ids, 0, indices->NumElements());
  if (!bad) return absl::OkStatus();
  const int64_t position = *bad;
  const int64_t bag = splits().GroupOf(position);
  const std::string where = row_splits
                                ? absl::StrCat("bag ", bag, ", entry ", position - splits()[bag])
                                : DescribePosition(position, indices->shape());
  const int64_t id = ids[position];
  return Invalid(
      DescribeBadId(where, id, table_shape.rows),
      pooling.padded ? "" : absl::StrCat(" If it marks padding, pass padding_index=", id, "."),
      " To leave out all such ids, pass out_of_range='skip'.");
}

std::string DescribePosition(int64_t position, const tf::TensorShape& shape) {
  std::vector<int64_t> coordinates(shape.dims());
  for (int axis = shape.dims() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % shape.dim_size(axis);
    position /= shape.dim_size(axis);
  }
  return absl::StrJoin(coordinates, ", ");
}

std::string DescribeBadId(absl::string_view where, int64_t id, int64_t rows) {
  return absl::StrCat("indices[", where, "] = ", id, " is outside the table's rows [0, ", rows,
                      ").");
}

}  // namespace tf_embeddingbag
