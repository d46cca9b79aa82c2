// Checks the ops whose entries each name their bag. ops/segment_ops.cc describes their inputs.
//
// Shapes and counts are on the host. So must the elements be, for the functions that read them.

#ifndef KERNELS_TENSORFLOW_READERS_SEGMENT_READER_H_
#define KERNELS_TENSORFLOW_READERS_SEGMENT_READER_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "kernels/core/axes.h"
#include "kernels/core/pooling.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// Checks the shapes, and returns num_segments, which is -1 if the ids are to tell.
inline absl::StatusOr<int64_t> ReadSegmentCount(const tf::Tensor& segment_ids,
                                                const tf::Tensor& num_segments) {
  if (segment_ids.dims() != 1) {
    return Invalid("segment_ids must be a vector, but has shape ",
                   segment_ids.shape().DebugString(), ".");
  }
  if (num_segments.dims() != 0 || num_segments.scalar<int64_t>()() < -1) {
    return Invalid("num_segments must be a scalar that is not negative, not ",
                   num_segments.DebugString(), ".");
  }
  const int64_t given = num_segments.scalar<int64_t>()();
  TF_RETURN_IF_ERROR(CheckCount(given, "segments"));
  TF_RETURN_IF_ERROR(CheckCount(segment_ids.NumElements(), "ids"));
  return given;
}

inline int64_t SegmentLimit(int64_t given) { return given >= 0 ? given : kMaxCount; }

// Reads the ids, and returns the number of segments.
inline absl::StatusOr<int64_t> CountSegments(const tf::Tensor& segment_ids, int64_t given) {
  const Ids ids = IdsOf(segment_ids);
  const int64_t limit = SegmentLimit(given);
  int64_t count = std::max<int64_t>(given, 0);
  for (int64_t i = 0, size = segment_ids.NumElements(); i < size; ++i) {
    if (ids[i] < 0 || ids[i] >= limit) {
      return Invalid("segment_ids[", i, "] = ", ids[i], " is outside the segments [0, ", limit,
                     ").");
    }
    count = std::max(count, ids[i] + 1);
  }
  return count;
}

class SegmentCombineReader {
 public:
  using Op = at::SparseSegmentCombine;

  explicit SegmentCombineReader(tf::OpKernelConstruction* context) {
    std::string combiner;
    OP_REQUIRES_OK(context, context->GetAttr("combiner", &combiner));
    OP_REQUIRES_VALUE(combiner_, context, ParseCombiner(combiner));
    OP_REQUIRES_OK(context, context->GetAttr("weighted", &weighted_));
  }

  // A lookup whose entries have yet to be put into bags, and where its rows go.
  template <typename T>
  struct Job {
    Lookup<T> lookup;
    Pooled<T> pooled;
  };

  template <typename T>
  absl::StatusOr<Job<T>> Read(tf::OpKernelContext* context, int64_t segments) const {
    const tf::Tensor& data = context->input(Op::kData);
    const tf::Tensor& indices = context->input(Op::kIndices);
    const tf::Tensor& segment_ids = context->input(Op::kSegmentIds);
    const tf::Tensor& weights = context->input(Op::kWeights);
    TF_ASSIGN_OR_RETURN(const auto table, TableShape::Of(data));
    if (indices.shape() != segment_ids.shape()) {
      return Invalid("indices must have the shape of segment_ids, ",
                     segment_ids.shape().DebugString(), ", but has shape ",
                     indices.shape().DebugString(), ".");
    }
    if (weighted_) TF_RETURN_IF_ERROR(CheckWeights(weights, indices, data.dtype()));
    TF_ASSIGN_OR_RETURN(const auto shape, table.RowsFor(tf::TensorShape({segments})));
    TF_ASSIGN_OR_RETURN(const auto pooled,
                        AllocatePooled<T>({context, 0, 1}, shape, table.width, combiner_));
    const auto* factors = weighted_ ? DataOf<const Accumulator<T>>(weights) : nullptr;
    const Matrix<const T> rows{DataOf<const T>(data), table.rows, table.width};
    return Job<T>{{rows, {Splits(), IdsOf(indices), factors}, {combiner_}}, pooled};
  }

  // Reads the indices, of which one must be bad.
  static absl::Status BadIndexError(const tf::Tensor& indices, int64_t rows) {
    const Ids ids = IdsOf(indices);
    const IdFilter filter(Pooling(), rows);
    const int64_t position = filter.FindError(ids, 0, indices.NumElements()).value_or(0);
    return Invalid(DescribeBadId(absl::StrCat(position), ids[position], rows));
  }

 private:
  Combiner combiner_ = Combiner::kSum;
  bool weighted_ = false;
};

struct BagOutputs {
  int64_t* row_splits;
  int64_t* order;
};

// The two outputs of SegmentsToBags and SparseToBags.
inline absl::StatusOr<BagOutputs> AllocateBags(tf::OpKernelContext* context, int64_t bags,
                                               int64_t entries) {
  TF_ASSIGN_OR_RETURN(auto* splits, AllocateOutput(context, at::SegmentsToBags::kRowSplits,
                                                   tf::TensorShape({bags + 1})));
  TF_ASSIGN_OR_RETURN(
      auto* order, AllocateOutput(context, at::SegmentsToBags::kOrder, tf::TensorShape({entries})));
  return BagOutputs{DataOf<int64_t>(*splits), DataOf<int64_t>(*order)};
}

// The inputs of SparseToBags.
struct SparseIds {
  static absl::StatusOr<SparseIds> Of(const tf::Tensor& indices, const tf::Tensor& dense_shape) {
    const int64_t rank = dense_shape.NumElements();
    if (dense_shape.dims() != 1 || rank < 1 || indices.dims() != 2 || indices.dim_size(1) != rank) {
      return Invalid(
          "A SparseTensor of ids needs indices of shape [entries, rank] and a dense_shape "
          "of shape [rank], with rank >= 1. They have the shapes ",
          indices.shape().DebugString(), " and ", dense_shape.shape().DebugString(), ".");
    }
    const auto coordinates = MatrixOf<const int64_t>(indices, rank);
    const auto shape = absl::MakeConstSpan(DataOf<const int64_t>(dense_shape), rank);
    TF_RETURN_IF_ERROR(CheckCount(coordinates.rows, "ids"));
    tf::TensorShape bags;
    if (shape.back() < 0 ||
        !tf::TensorShape::BuildTensorShape(shape.first(shape.size() - 1), &bags).ok()) {
      return Invalid("The SparseTensor's dense_shape [", absl::StrJoin(shape, ", "),
                     "] is negative or too large.");
    }
    TF_RETURN_IF_ERROR(CheckCount(bags.num_elements(), "bags"));
    return SparseIds{coordinates, shape, bags.num_elements()};
  }

  // Reads the coordinates, and refuses the first entry that is outside the shape.
  absl::Status CheckEntries() const {
    for (int64_t entry = 0; entry < coordinates.rows; ++entry) {
      const auto place = absl::MakeConstSpan(coordinates.Row(entry), shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (place[axis] >= 0 && place[axis] < shape[axis]) continue;
        return Invalid("Entry ", entry, " of the SparseTensor is at [", absl::StrJoin(place, ", "),
                       "], outside its dense_shape [", absl::StrJoin(shape, ", "), "].");
      }
    }
    return absl::OkStatus();
  }

  Coordinates coordinates;
  absl::Span<const int64_t> shape;
  int64_t bags;
};

// The input of SortedRowSplits.
inline absl::StatusOr<Coordinates> ReadSortedCoordinates(const tf::Tensor& indices) {
  if (indices.dims() != 2 || indices.dim_size(1) < 1) {
    return Invalid("indices must be [entries, rank], with rank >= 1, but has shape ",
                   indices.shape().DebugString(), ".");
  }
  return MatrixOf<const int64_t>(indices, indices.dim_size(1));
}

inline absl::Status UnsortedRowsError() {
  return Invalid(
      "The SparseTensor's first indices must start at 0 or above and never decrease. "
      "tf.sparse.reorder sorts them.");
}

// Its output, when the last entry is in row `last`.
inline absl::StatusOr<int64_t*> AllocateRowSplits(tf::OpKernelContext* context, int64_t last) {
  TF_RETURN_IF_ERROR(CheckCount(last, "bags"));
  TF_ASSIGN_OR_RETURN(auto* splits,
                      AllocateOutput(context, at::SortedRowSplits::kRowSplits, {last + 2}));
  return DataOf<int64_t>(*splits);
}

// The inputs of ReorderEntries.
inline absl::Status CheckReorderShapes(const tf::Tensor& values, const tf::Tensor& order) {
  if (values.dims() == 1 && values.shape() == order.shape()) return absl::OkStatus();
  return Invalid("values and order must be vectors of one length, but have the shapes ",
                 values.shape().DebugString(), " and ", order.shape().DebugString(), ".");
}

inline absl::Status BadOrderError(int64_t size) {
  return Invalid("order must hold positions in [0, ", size, ").");
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_SEGMENT_READER_H_
