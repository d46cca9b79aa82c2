// Ops whose entries each name their bag: SparseSegmentCombine, and those that put entries in order.

#include <cstdint>
#include <numeric>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/lookup/forward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/segment_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using cpu::Segments;

absl::StatusOr<Segments> ReadSegments(const tf::Tensor& ids, const tf::Tensor& num_segments) {
  TF_ASSIGN_OR_RETURN(const int64_t given, ReadSegmentCount(ids, num_segments));
  TF_ASSIGN_OR_RETURN(const int64_t count, CountSegments(ids, given));
  return Segments{IdsOf(ids), ids.NumElements(), count};
}

class SparseSegmentCombineOp final : public CpuOp {
 public:
  explicit SparseSegmentCombineOp(tf::OpKernelConstruction* context)
      : CpuOp(context), reader_(context) {}

 private:
  using Op = at::SparseSegmentCombine;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto segments, ReadSegments(context->input(Op::kSegmentIds),
                                                          context->input(Op::kNumSegments)));
    return VisitElementType(output_type(Op::kOutput), [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(auto job, reader_.Read<T>(context, segments.count));
      auto& [lookup, pooled] = job;
      const cpu::SegmentBags sorted(segments, lookup.bags.ids, lookup.bags.weights, threads);
      lookup.bags = sorted.bags();
      const bool valid = cpu::Forward<T>::Run(lookup, pooled.output, pooled.argmax, threads);
      return valid ? absl::OkStatus()
                   : SegmentCombineReader::BadIndexError(context->input(Op::kIndices),
                                                         lookup.table.rows);
    });
  }

  SegmentCombineReader reader_;
};

absl::StatusOr<BagOutputs> OutputBags(tf::OpKernelContext* context, const Segments& segments,
                                      const cpu::Threads& threads) {
  TF_ASSIGN_OR_RETURN(const auto outputs, AllocateBags(context, segments.count, segments.size));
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
  using Op = at::SegmentsToBags;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto segments, ReadSegments(context->input(Op::kSegmentIds),
                                                          context->input(Op::kNumSegments)));
    return OutputBags(context, segments, threads).status();
  }
};

class SparseToBagsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::SparseToBags;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto ids, SparseIds::Of(context->input(Op::kIndices),
                                                      context->input(Op::kDenseShape)));
    const cpu::Buffer<int32_t> bag_of(ids.coordinates.rows);
    if (!cpu::NumberBags(ids.coordinates, ids.shape.data(), bag_of.data(), threads)) {
      return ids.CheckEntries();
    }
    const Segments segments{Ids(bag_of.data()), ids.coordinates.rows, ids.bags};
    TF_ASSIGN_OR_RETURN(const BagOutputs outputs, OutputBags(context, segments, threads));
    cpu::OrderByLastAxis(ids.coordinates, Splits::Ragged(ids.bags, outputs.row_splits),
                         outputs.order, threads);
    return absl::OkStatus();
  }
};

class SortedRowSplitsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::SortedRowSplits;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto coordinates,
                        ReadSortedCoordinates(context->input(Op::kIndices)));
    if (!cpu::FirstColumnAscends(coordinates, threads)) return UnsortedRowsError();
    const int64_t last = coordinates.rows > 0 ? *coordinates.Row(coordinates.rows - 1) : -1;
    TF_ASSIGN_OR_RETURN(int64_t* splits, AllocateRowSplits(context, last));
    cpu::SplitByFirstColumn(coordinates, last + 1, splits, threads);
    return absl::OkStatus();
  }
};

class ReorderEntriesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::ReorderEntries;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& values = context->input(Op::kValues);
    TF_RETURN_IF_ERROR(CheckReorderShapes(values, context->input(Op::kOrder)));
    const int64_t size = values.NumElements();
    const auto* order = DataOf<const int64_t>(context->input(Op::kOrder));
    if (cpu::IsInOrder(order, size, threads)) {
      context->set_output(Op::kReordered, values);
      return absl::OkStatus();
    }
    if (IdFilter(Pooling(), size).FindError(Ids(order), 0, size)) return BadOrderError(size);
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kReordered, values.shape()));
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
