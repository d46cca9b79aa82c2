// The norms of the distinct rows of a batch, and their gradient.

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/update/penalty.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/cpu/penalty_reader.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/tables.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

template <typename V>
class RowNormsOp final : public CpuOp {
 public:
  explicit RowNormsOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("padded", &pooling_.padded));
    OP_REQUIRES_OK(context, context->GetAttr("padding_index", &pooling_.padding_index));
  }

 private:
  using Op = at::ResourceRowNorms;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, 1, output_type(Op::kOutput)));
    TF_ASSIGN_OR_RETURN(const auto table, ReadPenalizedTable<V>(tables[0]));
    const tf::Tensor& ids = context->input(Op::kIndices);
    TF_RETURN_IF_ERROR(CheckCount(ids.NumElements(), "ids"));
    const auto [distinct, count] =
        cpu::DistinctRows::Find(IdsOf(ids), ids.NumElements(), pooling_, table.rows, threads);
    TF_ASSIGN_OR_RETURN(auto* rows, AllocateOutput(context, Op::kRows, {count}));
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kOutput, {2}));
    std::copy_n(distinct.data(), count, DataOf<int64_t>(*rows));
    const auto norms = cpu::Penalty<V>{table, distinct.data(), count}.Norms(threads);
    std::copy(norms.begin(), norms.end(), DataOf<V>(*output));
    return absl::OkStatus();
  }

  Pooling pooling_;
};

template <typename V>
class RowNormsGradOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::ResourceRowNormsGrad;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    // A fused update works it out by itself.
    if (!context->output_required(Op::kValues)) {
      return AllocateOutput(context, Op::kValues, {0, 0}).status();
    }
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, 1, output_type(Op::kValues)));
    TF_ASSIGN_OR_RETURN(const auto penalty, ReadPenalty<V>(tables[0], context->input(Op::kRows),
                                                           context->input(Op::kGrad)));
    TF_ASSIGN_OR_RETURN(auto* values,
                        AllocateOutput(context, Op::kValues, {penalty.count, penalty.table.width}));
    penalty.WriteGradient(DataOf<V>(*values), threads);
    return absl::OkStatus();
  }
};

#define REGISTER(V)                                                                               \
  REGISTER_KERNEL_BUILDER(Name("ResourceRowNorms").Device(tf::DEVICE_CPU).TypeConstraint<V>("T"), \
                          RowNormsOp<V>);                                                         \
  REGISTER_KERNEL_BUILDER(                                                                        \
      Name("ResourceRowNormsGrad").Device(tf::DEVICE_CPU).TypeConstraint<V>("T"),                 \
      RowNormsGradOp<V>)

REGISTER(float);
REGISTER(double);

}  // namespace
}  // namespace tf_embeddingbag
