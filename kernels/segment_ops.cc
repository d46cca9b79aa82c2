// Ops whose entries each name their bag: SparseSegmentCombine, SegmentsToBags and SparseToBags.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "kernels/attributes.h"
#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/segments.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using cpu::Segments;

absl::StatusOr<Segments> CheckSegments(const tf::Tensor& segment_ids,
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

  Segments segments{IdsOf(segment_ids), segment_ids.NumElements(), std::max<int64_t>(given, 0)};
  const int64_t limit = given >= 0 ? given : kMaxCount;
  for (int64_t i = 0; i < segments.size; ++i) {
    const int64_t id = segments.ids[i];
    if (id < 0 || id >= limit) {
      return Invalid("segment_ids[", i, "] = ", id, " is outside the segments [0, ", limit, ").");
    }
    segments.count = std::max(segments.count, id + 1);
  }
  return segments;
}

class SparseSegmentCombineOp final : public CpuOp {
 public:
  explicit SparseSegmentCombineOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    std::string combiner;
    OP_REQUIRES_OK(context, context->GetAttr("combiner", &combiner));
    OP_REQUIRES_VALUE(pooling_.combiner, context, ParseCombiner(combiner));
    OP_REQUIRES_OK(context, context->GetAttr("weighted", &weighted_));
  }

 private:
  enum Input : uint8_t { kData, kIndices, kSegmentIds, kWeights, kNumSegments };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& data = context->input(kData);
    const tf::Tensor& indices = context->input(kIndices);
    const tf::Tensor& segment_ids = context->input(kSegmentIds);
    const tf::Tensor& weights = context->input(kWeights);
    TF_ASSIGN_OR_RETURN(const auto table, TableShape::Of(data));
    TF_ASSIGN_OR_RETURN(const auto segments,
                        CheckSegments(segment_ids, context->input(kNumSegments)));
    if (indices.shape() != segment_ids.shape()) {
      return Invalid("indices must have the shape of segment_ids, ",
                     segment_ids.shape().DebugString(), ", but has shape ",
                     indices.shape().DebugString(), ".");
    }
    if (weighted_) TF_RETURN_IF_ERROR(CheckWeights(weights, indices, data.dtype()));

    const bool is_max = pooling_.combiner == Combiner::kMax;
    TF_ASSIGN_OR_RETURN(const auto shape, table.RowsFor(tf::TensorShape({segments.count})));
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, 0, shape));
    TF_ASSIGN_OR_RETURN(auto* argmax, AllocateOutputIf(is_max, context, 1, shape));

    return VisitElementType(data.dtype(), [&](auto element) {
      using T = decltype(element);
      const Ids ids = IdsOf(indices);
      const cpu::SegmentBags<Accumulator<T>> sorted(
          segments, ids, weighted_ ? DataOf<const Accumulator<T>>(weights) : nullptr, threads);
      const Lookup<T> lookup{
          {DataOf<const T>(data), table.rows, table.width}, sorted.bags(), pooling_};
      if (cpu::Forward<T>::Run(lookup, MatrixOf<T>(*output, table.width),
                               MatrixOf<int32_t>(*argmax, table.width), threads)) {
        return absl::OkStatus();
      }
      const int64_t position = lookup.filter().FindError(ids, 0, segments.size).value_or(0);
      return Invalid(DescribeBadId(absl::StrCat(position), ids[position], table.rows));
    });
  }

  Pooling pooling_;
  bool weighted_ = false;
};

struct BagOutputs {
  int64_t* row_splits;
  int64_t* order;
};

// Allocates and fills the two outputs of SegmentsToBags and SparseToBags.
absl::StatusOr<BagOutputs> OutputBags(tf::OpKernelContext* context, const Segments& segments,
                                      const cpu::Threads& threads) {
  TF_ASSIGN_OR_RETURN(auto* splits,
                      AllocateOutput(context, 0, tf::TensorShape({segments.count + 1})));
  TF_ASSIGN_OR_RETURN(auto* order, AllocateOutput(context, 1, tf::TensorShape({segments.size})));
  const BagOutputs outputs{DataOf<int64_t>(*splits), DataOf<int64_t>(*order)};
  if (segments.WriteRowSplits(outputs.row_splits)) {
    std::iota(outputs.order, outputs.order + segments.size, int64_t{0});
  } else {
    segments.WriteOrder(outputs.order, threads);
  }
  return outputs;
}

class SegmentsToBagsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto segments, CheckSegments(context->input(0), context->input(1)));
    return OutputBags(context, segments, threads).status();
  }
};

class SparseToBagsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& indices = context->input(0);
    const tf::Tensor& dense_shape = context->input(1);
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
    TF_ASSIGN_OR_RETURN(const int64_t bags, CountBags(shape));

    const cpu::Buffer<int32_t> bag_of(coordinates.rows);
    if (const auto entry = cpu::NumberBags(coordinates, shape.data(), bag_of.data(), threads)) {
      return Invalid("Entry ", *entry, " of the SparseTensor is at [",
                     absl::StrJoin(absl::MakeConstSpan(coordinates.Row(*entry), rank), ", "),
                     "], outside its dense_shape [", absl::StrJoin(shape, ", "), "].");
    }
    const Segments segments{Ids(bag_of.data()), coordinates.rows, bags};
    TF_ASSIGN_OR_RETURN(const BagOutputs outputs, OutputBags(context, segments, threads));
    cpu::OrderByLastAxis(coordinates, Splits::Ragged(bags, outputs.row_splits), outputs.order,
                         threads);
    return absl::OkStatus();
  }

  static absl::StatusOr<int64_t> CountBags(absl::Span<const int64_t> shape) {
    tf::TensorShape bags;
    if (shape.back() < 0 ||
        !tf::TensorShape::BuildTensorShape(shape.first(shape.size() - 1), &bags).ok()) {
      return Invalid("The SparseTensor's dense_shape [", absl::StrJoin(shape, ", "),
                     "] is negative or too large.");
    }
    TF_RETURN_IF_ERROR(CheckCount(bags.num_elements(), "bags"));
    return bags.num_elements();
  }
};

class SortedRowSplitsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& indices = context->input(0);
    if (indices.dims() != 2 || indices.dim_size(1) < 1) {
      return Invalid("indices must be [entries, rank], with rank >= 1, but has shape ",
                     indices.shape().DebugString(), ".");
    }
    const auto coordinates = MatrixOf<const int64_t>(indices, indices.dim_size(1));
    if (!cpu::FirstColumnAscends(coordinates, threads)) {
      return Invalid(
          "The SparseTensor's first indices must start at 0 or above and never decrease. "
          "tf.sparse.reorder sorts them.");
    }
    const int64_t last = coordinates.rows > 0 ? *coordinates.Row(coordinates.rows - 1) : -1;
    TF_RETURN_IF_ERROR(CheckCount(last, "bags"));
    TF_ASSIGN_OR_RETURN(auto* splits, AllocateOutput(context, 0, {last + 2}));
    cpu::SplitByFirstColumn(coordinates, last + 1, DataOf<int64_t>(*splits), threads);
    return absl::OkStatus();
  }
};

class ReorderEntriesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& values = context->input(0);
    if (values.dims() != 1 || values.shape() != context->input(1).shape()) {
      return Invalid("values and order must be vectors of one length, but have the shapes ",
                     values.shape().DebugString(), " and ", context->input(1).shape().DebugString(),
                     ".");
    }
    const int64_t size = values.NumElements();
    const auto* order = DataOf<const int64_t>(context->input(1));
    if (cpu::IsInOrder(order, size, threads)) {
      context->set_output(0, values);
      return absl::OkStatus();
    }
    if (IdFilter(Pooling(), size).FindError(Ids(order), 0, size)) {
      return Invalid("order must hold positions in [0, ", size, ").");
    }
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, 0, values.shape()));
    cpu::Reorder(DataOf<const char>(values), tf::DataTypeSize(values.dtype()), order, size,
                 DataOf<char>(*output), threads);
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name("SortedRowSplits").Device(tf::DEVICE_CPU), SortedRowSplitsOp);
REGISTER_KERNEL_BUILDER(Name("ReorderEntries").Device(tf::DEVICE_CPU), ReorderEntriesOp);
REGISTER_KERNEL_BUILDER(Name("SparseSegmentCombine").Device(tf::DEVICE_CPU),
                        SparseSegmentCombineOp);
REGISTER_KERNEL_BUILDER(Name("SegmentsToBags").Device(tf::DEVICE_CPU), SegmentsToBagsOp);
REGISTER_KERNEL_BUILDER(Name("SparseToBags").Device(tf::DEVICE_CPU), SparseToBagsOp);

}  // namespace
}  // namespace tf_embeddingbag
