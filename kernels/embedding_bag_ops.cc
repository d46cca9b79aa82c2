// EmbeddingBag and EmbeddingBagGrad, for tensors and for variables.

#include <cstdint>
#include <new>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/tables.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

// Every input and output is a list with a tensor for each table, in these orders.
enum InputList : uint8_t { kParams, kIndices, kRowSplits, kWeights, kMaxNorm, kUpstream, kArgmax };
enum OutputList : uint8_t { kOutput, kOutputArgmax };
enum GradientList : uint8_t { kParamsGradient, kWeightsGradient, kGradientRows };

// Reads the inputs that the forward and backward ops share, and runs each table's lookup.
class LookupOp : public CpuOp {
 public:
  explicit LookupOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_VALUE(ragged_, context, PerTable(context, "ragged", false));
    OP_REQUIRES_VALUE(weighted_, context, PerTable(context, "weighted", false));
    OP_REQUIRES_VALUE(const auto combiners, context,
                      PerTable<std::string>(context, "combiner", "sum"));
    OP_REQUIRES_VALUE(const auto padded, context, PerTable(context, "padded", false));
    OP_REQUIRES_VALUE(const auto padding, context, PerTable<int64_t>(context, "padding_index", 0));
    OP_REQUIRES_VALUE(const auto skips, context, PerTable(context, "skip_out_of_range", false));
    for (int table = 0; table < TableCount(); ++table) {
      OP_REQUIRES_VALUE(const Combiner combiner, context, ParseCombiner(combiners[table]));
      poolings_.push_back({combiner, padded[table], padding[table], skips[table]});
    }
  }

 protected:
  // One table's share of a call.
  struct Call {
    tf::OpKernelContext* context;
    const cpu::Threads& threads;
    int table;
    int tables;

    int Index(int list) const { return list * tables + table; }
    const tf::Tensor& Input(InputList list) const { return context->input(Index(list)); }
  };

  tf::DataType dtype() const { return dtype_; }

 private:
  virtual absl::Status RunTable(const Call& call, const LookupInputs& inputs) const = 0;

  int TableCount() const { return static_cast<int>(ragged_.size()); }

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const final {
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, TableCount(), dtype_));
    for (Call call{context, threads, 0, TableCount()}; call.table < call.tables; ++call.table) {
      const absl::StatusOr<LookupInputs> inputs = ReadInputs(call, tables[call.table]);
      absl::Status status = inputs.ok() ? RunTable(call, *inputs) : inputs.status();
      if (status.ok()) continue;
      if (call.tables == 1) return status;
      return {status.code(), absl::StrCat("Table ", call.table, ": ", status.message())};
    }
    return absl::OkStatus();
  }

  absl::StatusOr<LookupInputs> ReadInputs(const Call& call, const tf::Tensor& table) const {
    const tf::Tensor& max_norm = call.Input(kMaxNorm);
    if (max_norm.dims() != 0 || !(max_norm.scalar<double>()() > 0)) {
      return Invalid("max_norm must be a positive scalar, not ", max_norm.DebugString(), ".");
    }
    Pooling pooling = poolings_[call.table];
    pooling.max_norm = max_norm.scalar<double>()();
    return LookupInputs::Check(table, call.Input(kIndices),
                               ragged_[call.table] ? &call.Input(kRowSplits) : nullptr,
                               weighted_[call.table] ? &call.Input(kWeights) : nullptr, pooling);
  }

  tf::DataType dtype_ = tf::DT_INVALID;
  std::vector<bool> ragged_;
  std::vector<bool> weighted_;
  std::vector<Pooling> poolings_;
};

class EmbeddingBagOp final : public LookupOp {
 public:
  using LookupOp::LookupOp;

 private:
  absl::Status RunTable(const Call& call, const LookupInputs& inputs) const override {
    const bool is_max = inputs.pooling.combiner == Combiner::kMax;
    const tf::TensorShape& shape = inputs.output_shape;
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(call.context, call.Index(kOutput), shape));
    TF_ASSIGN_OR_RETURN(auto* argmax,
                        AllocateOutputIf(is_max, call.context, call.Index(kOutputArgmax), shape));
    return VisitElementType(dtype(), [&](auto element) {
      using T = decltype(element);
      const int64_t width = inputs.table_shape.width;
      const bool valid = cpu::Forward<T>::Run(inputs.As<T>(), MatrixOf<T>(*output, width),
                                              MatrixOf<int32_t>(*argmax, width), call.threads);
      return valid ? absl::OkStatus() : inputs.BadIdError();
    });
  }
};

// A tensor's gradient is dense. A variable's has only the rows that were used.
class EmbeddingBagGradOp final : public LookupOp {
 public:
  explicit EmbeddingBagGradOp(tf::OpKernelConstruction* context)
      : LookupOp(context), dense_(context->input_type(0) != tf::DT_RESOURCE) {
    OP_REQUIRES_VALUE(wants_params_, context, PerTable(context, "wants_params_grad", true));
    OP_REQUIRES_VALUE(wants_weights_, context, PerTable(context, "wants_weights_grad", true));
  }

 private:
  absl::Status RunTable(const Call& call, const LookupInputs& inputs) const override {
    TF_RETURN_IF_ERROR(CheckLikeOutput("grad", call.Input(kUpstream), inputs));
    if (inputs.pooling.combiner == Combiner::kMax) {
      // Its values need no check: they are compared with positions, never used as such.
      TF_RETURN_IF_ERROR(CheckLikeOutput("argmax", call.Input(kArgmax), inputs));
    }
    return VisitElementType(dtype(),
                            [&](auto element) { return RunAs<decltype(element)>(call, inputs); });
  }

  static absl::Status CheckLikeOutput(absl::string_view name, const tf::Tensor& tensor,
                                      const LookupInputs& inputs) {
    if (tensor.shape() == inputs.output_shape) return absl::OkStatus();
    return Invalid(name, " must have the shape of the output, ", inputs.output_shape.DebugString(),
                   ", but has shape ", tensor.shape().DebugString(), ".");
  }

  template <typename T>
  absl::Status RunAs(const Call& call, const LookupInputs& inputs) const {
    // tf.gradients cannot say which gradients are wanted, but the executor knows which are read.
    const bool wants_weights = wants_weights_[call.table] && inputs.weighted &&
                               call.context->output_required(call.Index(kWeightsGradient));
    TF_ASSIGN_OR_RETURN(auto* weights,
                        AllocateOutputIf(wants_weights, call.context, call.Index(kWeightsGradient),
                                         inputs.ids_shape));
    cpu::Gradients<T> gradients{dense_, nullptr, DataOf<Accumulator<T>>(*weights)};
    const bool is_read = call.context->output_required(call.Index(kParamsGradient)) ||
                         (!dense_ && call.context->output_required(call.Index(kGradientRows)));
    if (wants_params_[call.table] && is_read) {
      gradients.allocate_table = [&](int64_t rows) {
        const auto table = AllocateTableGradient<T>(call, inputs.table_shape, rows);
        if (!table.ok()) throw std::bad_alloc();
        return *table;
      };
    } else {
      TF_RETURN_IF_ERROR(AllocateTableGradient<T>(call, TableShape(), 0).status());
    }

    const int64_t width = inputs.table_shape.width;
    const cpu::Upstream<T> upstream{MatrixOf<const T>(call.Input(kUpstream), width),
                                    MatrixOf<const int32_t>(call.Input(kArgmax), width)};
    const bool valid = cpu::Backward<T>::Run(inputs.As<T>(), upstream, gradients, call.threads);
    return valid ? absl::OkStatus() : inputs.BadIdError();
  }

  template <typename T>
  absl::StatusOr<cpu::TableGradient<T>> AllocateTableGradient(const Call& call,
                                                              const TableShape& table,
                                                              int64_t rows) const {
    const tf::TensorShape rows_shape({rows});
    TF_ASSIGN_OR_RETURN(const auto shape, table.RowsFor(rows_shape));
    TF_ASSIGN_OR_RETURN(auto* values,
                        AllocateOutput(call.context, call.Index(kParamsGradient), shape));
    cpu::TableGradient<T> gradient{MatrixOf<T>(*values, table.width)};
    if (!dense_) {
      TF_ASSIGN_OR_RETURN(auto* ids,
                          AllocateOutput(call.context, call.Index(kGradientRows), rows_shape));
      gradient.ids = DataOf<int64_t>(*ids);
    }
    return gradient;
  }

  bool dense_;
  std::vector<bool> wants_params_;
  std::vector<bool> wants_weights_;
};

REGISTER_KERNEL_BUILDER(Name("EmbeddingBag").Device(tf::DEVICE_CPU), EmbeddingBagOp);
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBag").Device(tf::DEVICE_CPU), EmbeddingBagOp);
REGISTER_KERNEL_BUILDER(Name("EmbeddingBagGrad").Device(tf::DEVICE_CPU), EmbeddingBagGradOp);
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBagGrad").Device(tf::DEVICE_CPU),
                        EmbeddingBagGradOp);

}  // namespace
}  // namespace tf_embeddingbag
