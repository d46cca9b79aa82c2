// Reads CooSum and its gradient, and allocates their outputs. Shapes are on the host.

#ifndef KERNELS_TENSORFLOW_READERS_COO_READER_H_
#define KERNELS_TENSORFLOW_READERS_COO_READER_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "kernels/core/axes.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

using Shape = absl::Span<const int64_t>;

inline Shape ElementsOf(const tf::Tensor& vector) {
  return absl::MakeConstSpan(DataOf<const int64_t>(vector), vector.NumElements());
}

// For each axis, whether `axes` names it. They must be distinct, and in [first, rank).
inline absl::StatusOr<std::vector<bool>> MarkAxes(const std::vector<int64_t>& axes, int64_t first,
                                                  int64_t rank) {
  std::vector<bool> marked(rank);
  for (const int64_t axis : axes) {
    if (axis < first || axis >= rank) {
      return Invalid("Axis ", axis, " is outside the axes [", first, ", ", rank, ").");
    }
    if (marked[axis]) return Invalid("Axis ", axis, " is named twice.");
    marked[axis] = true;
  }
  return marked;
}

// The axes of `values` after the first, which are the last axes of `summed`.
inline std::vector<DenseAxis> DenseAxesOf(const tf::TensorShape& values,
                                          const std::vector<bool>& summed) {
  std::vector<DenseAxis> axes;
  for (int axis = 1; axis < values.dims(); ++axis) {
    axes.push_back({values.dim_size(axis), summed[summed.size() + axis - values.dims()]});
  }
  return axes;
}

inline absl::StatusOr<tf::TensorShape> ShapeOfSums(int64_t groups,
                                                   const std::vector<DenseAxis>& axes,
                                                   bool keepdims) {
  tf::TensorShape shape({groups});
  for (const auto& [size, summed] : axes) {
    if (!summed || keepdims) TF_RETURN_IF_ERROR(shape.AddDimWithStatus(summed ? 1 : size));
  }
  return shape;
}

inline absl::Status CheckCooShapes(const tf::Tensor& indices, const tf::Tensor& values,
                                   const tf::Tensor& dense_shape) {
  if (indices.dims() != 2 || values.dims() < 1 || dense_shape.dims() != 1 ||
      indices.dim_size(0) != values.dim_size(0) ||
      indices.dim_size(1) != dense_shape.NumElements() - (values.dims() - 1)) {
    return Invalid(
        "A sparse tensor needs indices [entries, sparse_rank], values [entries, dense axes...] and "
        "a dense_shape [rank]. They have the shapes ",
        indices.shape().DebugString(), ", ", values.shape().DebugString(), " and ",
        dense_shape.shape().DebugString(), ".");
  }
  const Shape shape = ElementsOf(dense_shape);
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    return Invalid("dense_shape [", absl::StrJoin(shape, ", "), "] has a negative size.");
  }
  const auto sizes = values.shape().dim_sizes();
  if (shape.subspan(indices.dim_size(1)) != Shape(sizes).subspan(1)) {
    return Invalid("dense_shape [", absl::StrJoin(shape, ", "),
                   "] must end in the dense axes of values, which has shape ",
                   values.shape().DebugString(), ".");
  }
  return CheckCount(indices.dim_size(0), "entries");
}

// The error for the first coordinate that is outside the shape, if any is. They are on the host.
inline absl::Status FindBadCoordinate(Coordinates coordinates, Shape shape) {
  for (int64_t entry = 0; entry < coordinates.rows; ++entry) {
    for (int64_t axis = 0; axis < coordinates.width; ++axis) {
      const int64_t coordinate = coordinates.Row(entry)[axis];
      if (coordinate < 0 || coordinate >= shape[axis]) {
        return Invalid("indices[", entry, ", ", axis, "] = ", coordinate, " is outside [0, ",
                       shape[axis], "), the range of axis ", axis, " in dense_shape [",
                       absl::StrJoin(shape, ", "), "].");
      }
    }
  }
  return absl::OkStatus();
}

// The inputs of CooSum, checked but for the coordinates.
struct CooInputs {
  // The sparse axes that remain, given the largest coordinate on each.
  std::vector<KeyAxis> KeyAxes(const std::vector<uint64_t>& largest) const {
    std::vector<KeyAxis> keys;
    for (int64_t axis = 0; axis < coordinates.width; ++axis) {
      const int64_t output_column = keepdims ? axis : static_cast<int64_t>(keys.size());
      if (!summed[axis]) keys.push_back({axis, largest[axis], output_column});
    }
    return keys;
  }

  absl::StatusOr<Matrix<int64_t>> AllocateIndices(tf::OpKernelContext* context, int64_t groups,
                                                  int64_t keys) const {
    const int64_t width = keepdims ? coordinates.width : keys;
    TF_ASSIGN_OR_RETURN(auto* output,
                        AllocateOutput(context, at::CooSum::kOutputIndices, {groups, width}));
    return RowsOf<int64_t>(*output);
  }

  absl::StatusOr<tf::Tensor*> AllocateSums(tf::OpKernelContext* context, int64_t groups) const {
    TF_ASSIGN_OR_RETURN(const auto sums_shape, ShapeOfSums(groups, dense_axes, keepdims));
    return AllocateOutput(context, at::CooSum::kOutputValues, sums_shape);
  }

  Coordinates coordinates;
  Shape shape;
  std::vector<bool> summed;
  std::vector<DenseAxis> dense_axes;
  bool keepdims;
};

class CooReader {
 public:
  using Op = at::CooSum;

  explicit CooReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("axes", &axes_));
    OP_REQUIRES_OK(context, context->GetAttr("keepdims", &keepdims_));
  }

  absl::StatusOr<CooInputs> Read(tf::OpKernelContext* context) const {
    const tf::Tensor& indices = context->input(Op::kIndices);
    const tf::Tensor& values = context->input(Op::kValues);
    TF_RETURN_IF_ERROR(CheckCooShapes(indices, values, context->input(Op::kDenseShape)));
    const Shape shape = ElementsOf(context->input(Op::kDenseShape));
    TF_ASSIGN_OR_RETURN(const auto summed, MarkAxes(axes_, 0, shape.size()));
    return CooInputs{CoordinatesOf(indices), shape, summed, DenseAxesOf(values.shape(), summed),
                     keepdims_};
  }

  static Coordinates CoordinatesOf(const tf::Tensor& indices) {
    return {DataOf<const int64_t>(indices), indices.dim_size(0), indices.dim_size(1)};
  }

 private:
  std::vector<int64_t> axes_;
  bool keepdims_ = false;
};

class CooGradientReader {
 public:
  using Op = at::CooSumGrad;

  explicit CooGradientReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("summed", &summed_));
  }

  // Calls backward(upstream, dense axes, group_of, gradient) unless the gradient is empty. It
  // returns false if an entry's group has no row upstream.
  template <typename T, typename Backward>
  absl::Status Run(tf::OpKernelContext* context, const Backward& backward) const {
    const tf::Tensor& grad = context->input(Op::kGrad);
    const tf::Tensor& group_of = context->input(Op::kGroupOf);
    const tf::Tensor& sizes = context->input(Op::kValuesShape);
    if (sizes.dims() != 1) {
      return Invalid("values_shape must be a vector, but has shape ", sizes.shape().DebugString(),
                     ".");
    }
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(ElementsOf(sizes), &shape));
    if (shape.dims() < 1 || group_of.dims() != 1 || group_of.dim_size(0) != shape.dim_size(0)) {
      return Invalid("group_of must have an element for each entry of values ", shape.DebugString(),
                     ", but has shape ", group_of.shape().DebugString(), ".");
    }
    TF_ASSIGN_OR_RETURN(const auto summed, MarkAxes(summed_, 1, shape.dims()));
    const auto dense_axes = DenseAxesOf(shape, summed);
    const int64_t groups = grad.dims() > 0 ? grad.dim_size(0) : 0;
    TF_ASSIGN_OR_RETURN(const auto expected,
                        ShapeOfSums(groups, dense_axes, grad.dims() == shape.dims()));
    if (grad.shape() != expected) {
      return Invalid("grad must have the shape of the sums, ", expected.DebugString(),
                     ", but has shape ", grad.shape().DebugString(), ".");
    }
    TF_ASSIGN_OR_RETURN(auto* values_grad, AllocateOutput(context, Op::kValuesGrad, shape));
    if (values_grad->NumElements() == 0 ||
        backward(RowsOf<const T>(grad), dense_axes, DataOf<const int32_t>(group_of),
                 RowsOf<T>(*values_grad))) {
      return absl::OkStatus();
    }
    return Invalid("grad must have a row for each group, but has only ", groups, ".");
  }

 private:
  std::vector<int64_t> summed_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_COO_READER_H_
