// CooSum and its gradient.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "kernels/attributes.h"
#include "kernels/core/views.h"
#include "kernels/cpu/coo_sum.h"
#include "kernels/cpu/coordinates.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using Shape = absl::Span<const int64_t>;

Shape ElementsOf(const tf::Tensor& vector) {
  return absl::MakeConstSpan(DataOf<const int64_t>(vector), vector.NumElements());
}

// For each axis, whether `axes` names it. They must be distinct, and in [first, rank).
absl::StatusOr<std::vector<bool>> MarkAxes(const std::vector<int64_t>& axes, int64_t first,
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
std::vector<cpu::DenseAxis> DenseAxesOf(const tf::TensorShape& values,
                                        const std::vector<bool>& summed) {
  std::vector<cpu::DenseAxis> axes;
  for (int axis = 1; axis < values.dims(); ++axis) {
    axes.push_back({values.dim_size(axis), summed[summed.size() + axis - values.dims()]});
  }
  return axes;
}

absl::StatusOr<tf::TensorShape> ShapeOfSums(int64_t groups, const std::vector<cpu::DenseAxis>& axes,
                                            bool keepdims) {
  tf::TensorShape shape({groups});
  for (const auto& [size, summed] : axes) {
    if (!summed || keepdims) TF_RETURN_IF_ERROR(shape.AddDimWithStatus(summed ? 1 : size));
  }
  return shape;
}

// A row for each position along the first axis.
template <typename T>
Matrix<T> RowsOf(const tf::Tensor& tensor) {
  const int64_t rows = tensor.dim_size(0);
  return {DataOf<T>(tensor), rows, rows > 0 ? tensor.NumElements() / rows : 0};
}

absl::Status CheckShapes(const tf::Tensor& indices, const tf::Tensor& values,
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

// The error for the first coordinate that is outside the shape, if any is.
absl::Status FindBadCoordinate(cpu::Coordinates coordinates, Shape shape) {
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

class CooSumOp final : public CpuOp {
 public:
  explicit CooSumOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("axes", &axes_));
    OP_REQUIRES_OK(context, context->GetAttr("keepdims", &keepdims_));
  }

 private:
  enum Input : uint8_t { kIndices, kValues, kDenseShape };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& indices = context->input(kIndices);
    const tf::Tensor& values = context->input(kValues);
    TF_RETURN_IF_ERROR(CheckShapes(indices, values, context->input(kDenseShape)));
    const Shape shape = ElementsOf(context->input(kDenseShape));
    const cpu::Coordinates coordinates{DataOf<const int64_t>(indices), indices.dim_size(0),
                                       indices.dim_size(1)};
    TF_ASSIGN_OR_RETURN(const auto summed, MarkAxes(axes_, 0, shape.size()));
    TF_ASSIGN_OR_RETURN(const auto keys, CheckCoordinates(coordinates, shape, summed, threads));
    const auto dense_axes = DenseAxesOf(values.shape(), summed);
    const auto groups = cpu::GroupByCoordinates(coordinates, keys, threads);

    TF_RETURN_IF_ERROR(OutputIndices(context, coordinates, keys, groups, threads));
    TF_ASSIGN_OR_RETURN(const auto sums_shape, ShapeOfSums(groups.count, dense_axes, keepdims_));
    TF_ASSIGN_OR_RETURN(auto* sums, AllocateOutput(context, 1, sums_shape));
    TF_ASSIGN_OR_RETURN(auto* group_of, AllocateOutput(context, 2, {coordinates.rows}));
    cpu::WriteGroupOfEntries(groups, DataOf<int32_t>(*group_of), threads);
    return VisitElementType(values.dtype(), [&](auto element) {
      using T = decltype(element);
      cpu::CooSum<T>::Forward(RowsOf<const T>(values), dense_axes, groups, RowsOf<T>(*sums),
                              threads);
      return absl::OkStatus();
    });
  }

  // Returns the sparse axes that remain.
  absl::StatusOr<std::vector<cpu::KeyAxis>> CheckCoordinates(cpu::Coordinates coordinates,
                                                             Shape shape,
                                                             const std::vector<bool>& summed,
                                                             const cpu::Threads& threads) const {
    const std::vector<uint64_t> largest = cpu::LargestCoordinates(coordinates, threads);
    std::vector<cpu::KeyAxis> keys;
    for (int64_t axis = 0; axis < coordinates.width; ++axis) {
      if (largest[axis] >= static_cast<uint64_t>(shape[axis])) {
        TF_RETURN_IF_ERROR(FindBadCoordinate(coordinates, shape));
      }
      const int64_t output_column = keepdims_ ? axis : static_cast<int64_t>(keys.size());
      if (!summed[axis]) keys.push_back({axis, largest[axis], output_column});
    }
    return keys;
  }

  absl::Status OutputIndices(tf::OpKernelContext* context, cpu::Coordinates coordinates,
                             const std::vector<cpu::KeyAxis>& keys,
                             const cpu::Groups<cpu::Position>& groups,
                             const cpu::Threads& threads) const {
    const auto kept = static_cast<int64_t>(keys.size());
    if (kept == coordinates.width && groups.count == coordinates.rows && !groups.items.data()) {
      context->set_output(0, context->input(kIndices));  // They are coalesced already.
      return absl::OkStatus();
    }
    TF_ASSIGN_OR_RETURN(
        auto* output,
        AllocateOutput(context, 0, {groups.count, keepdims_ ? coordinates.width : kept}));
    cpu::WriteGroupCoordinates(coordinates, keys, groups, RowsOf<int64_t>(*output), threads);
    return absl::OkStatus();
  }

  std::vector<int64_t> axes_;
  bool keepdims_ = false;
};

class CooSumGradOp final : public CpuOp {
 public:
  explicit CooSumGradOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("summed", &summed_));
  }

 private:
  enum Input : uint8_t { kGrad, kGroupOf, kValuesShape };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& grad = context->input(kGrad);
    const tf::Tensor& group_of = context->input(kGroupOf);
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(
        tf::TensorShape::BuildTensorShape(ElementsOf(context->input(kValuesShape)), &shape));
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
    TF_ASSIGN_OR_RETURN(auto* values_grad, AllocateOutput(context, 0, shape));
    if (values_grad->NumElements() == 0) return absl::OkStatus();

    return VisitElementType(grad.dtype(), [&](auto element) {
      using T = decltype(element);
      if (cpu::CooSum<T>::Backward(RowsOf<const T>(grad), dense_axes,
                                   DataOf<const int32_t>(group_of), RowsOf<T>(*values_grad),
                                   threads)) {
        return absl::OkStatus();
      }
      return Invalid("grad must have a row for each group, but has only ", groups, ".");
    });
  }

  std::vector<int64_t> summed_;
};

REGISTER_KERNEL_BUILDER(Name("CooSum").Device(tf::DEVICE_CPU), CooSumOp);
REGISTER_KERNEL_BUILDER(Name("CooSumGrad").Device(tf::DEVICE_CPU), CooSumGradOp);

}  // namespace
}  // namespace tf_embeddingbag
