// LogSumExpOfScores and its gradient, and TopRows for tensors and variables.

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/cpu/retrieval/log_sum_exp.h"
#include "kernels/cpu/retrieval/top_rows.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/search_reader.h"
#include "kernels/tensorflow/readers/softmax_reader.h"
#include "kernels/tensorflow/readers/tables.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

template <typename V>
class LogSumExpOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::LogSumExpOfScores;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto softmax, ReadSoftmax<V>(context));
    const Matrix<const V> queries = softmax.queries.values;
    const bool is_read = context->output_required(Op::kMeans);  // Only by a gradient.
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kOutput, {queries.rows}));
    TF_ASSIGN_OR_RETURN(
        auto* means, AllocateOutputIf(is_read, context, Op::kMeans, {queries.rows, queries.width}));
    cpu::LogSumExp<V>::Forward(softmax, DataOf<V>(*output), MatrixOf<V>(*means, queries.width),
                               threads);
    return absl::OkStatus();
  }
};

template <typename V>
class LogSumExpGradOp final : public FlaggedOp {
 public:
  explicit LogSumExpGradOp(tf::OpKernelConstruction* context)
      : FlaggedOp(context, "wants_rows_grad") {}

 private:
  using Op = at::LogSumExpOfScoresGrad;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto softmax, ReadSoftmax<V>(context));
    const Matrix<const V> queries = softmax.queries.values;
    const tf::TensorShape& shape = context->input(Op::kQueries).shape();
    const tf::Tensor& output = context->input(Op::kOutput);
    const tf::Tensor& means = context->input(Op::kMeans);
    const tf::Tensor& grad = context->input(Op::kGrad);
    TF_RETURN_IF_ERROR(CheckShape(output, {queries.rows}, "output must be one for each query"));
    TF_RETURN_IF_ERROR(CheckShape(grad, {queries.rows}, "grad must be one for each query"));
    TF_RETURN_IF_ERROR(CheckShape(means, shape, "means must have the shape of queries"));
    const bool wants_rows = flag() && context->output_required(Op::kRowsGrad);
    TF_ASSIGN_OR_RETURN(auto* of_queries, AllocateOutput(context, Op::kQueriesGrad, shape));
    TF_ASSIGN_OR_RETURN(auto* of_rows, AllocateOutputIf(wants_rows, context, Op::kRowsGrad,
                                                        context->input(Op::kRows).shape()));
    const V* upstream = DataOf<const V>(grad);
    cpu::LogSumExp<V>::QueriesGradient(MatrixOf<const V>(means, queries.width), upstream,
                                       MatrixOf<V>(*of_queries, queries.width));
    if (!wants_rows) return absl::OkStatus();
    cpu::LogSumExp<V>::RowsGradient(softmax, DataOf<const V>(output), upstream,
                                    MatrixOf<V>(*of_rows, queries.width), threads);
    return absl::OkStatus();
  }
};

class TopRowsOp final : public CpuOp {
 public:
  explicit TopRowsOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, 1, reader_.dtype()));
    const tf::Tensor& table = tables[0];
    if (table.dims() != 2) {
      return Invalid("The table must be [rows, width], but has shape ", table.shape().DebugString(),
                     ".");
    }
    const auto run = [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto search,
                          reader_.Read(context, MatrixOf<const T>(table, table.dim_size(1))));
      cpu::TopRows<T>::Find(search, search.scores, search.ids, threads);
      return absl::OkStatus();
    };
    return table.dtype() == tf::DT_INT8 ? run(int8_t{}) : VisitElementType(table.dtype(), run);
  }

  SearchReader reader_;
};

#define EB_REGISTER_SOFTMAX(V)                                                                     \
  REGISTER_KERNEL_BUILDER(Name("LogSumExpOfScores").Device(tf::DEVICE_CPU).TypeConstraint<V>("T"), \
                          LogSumExpOp<V>);                                                         \
  REGISTER_KERNEL_BUILDER(                                                                         \
      Name("LogSumExpOfScoresGrad").Device(tf::DEVICE_CPU).TypeConstraint<V>("T"),                 \
      LogSumExpGradOp<V>)

EB_REGISTER_SOFTMAX(float);
EB_REGISTER_SOFTMAX(double);
REGISTER_KERNEL_BUILDER(Name("TopRows").Device(tf::DEVICE_CPU), TopRowsOp);
REGISTER_KERNEL_BUILDER(Name("ResourceTopRows").Device(tf::DEVICE_CPU), TopRowsOp);

}  // namespace
}  // namespace tf_embeddingbag
