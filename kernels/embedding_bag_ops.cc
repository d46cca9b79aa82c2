// EmbeddingBag and EmbeddingBagGrad, for tensors and for variables.

#include <cstdint>
#include <new>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/lookup_op.h"
#include "kernels/matrix_lookup_op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

enum GradientList : uint8_t { kParamsGradient, kWeightsGradient, kGradientRows };

class EmbeddingBagOp final : public MatrixLookupOp {
 public:
  using MatrixLookupOp::MatrixLookupOp;

 private:
  absl::Status RunTable(const Call& call, const LookupInputs& inputs) const override {
    TF_ASSIGN_OR_RETURN(const Pooled pooled, AllocatePooled(call, inputs));
    return VisitElementType(dtype(), [&](auto element) {
      using T = decltype(element);
      const int64_t width = inputs.table_shape.width;
      const bool valid =
          cpu::Forward<T>::Run(inputs.As<T>(), MatrixOf<T>(*pooled.output, width),
                               MatrixOf<int32_t>(*pooled.argmax, width), call.threads);
      return valid ? absl::OkStatus() : inputs.BadIdError();
    });
  }
};

// A tensor's gradient is dense. A variable's has only the rows that were used.
class EmbeddingBagGradOp final : public MatrixLookupOp {
 public:
  explicit EmbeddingBagGradOp(tf::OpKernelConstruction* context)
      : MatrixLookupOp(context), dense_(context->input_type(0) != tf::DT_RESOURCE) {
    OP_REQUIRES_VALUE(wants_params_, context, PerTable(context, "wants_params_grad", true));
    OP_REQUIRES_VALUE(wants_weights_, context, PerTable(context, "wants_weights_grad", true));
  }

 private:
  double Cost(const LookupInputs& inputs) const override {
    const double written = dense_ ? inputs.table_shape.rows * inputs.table_shape.width : 0;
    return MatrixLookupOp::Cost(inputs) + written * tf::DataTypeSize(dtype());
  }

  absl::Status RunTable(const Call& call, const LookupInputs& inputs) const override {
    TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", call.Input(kUpstream)));
    if (inputs.pooling.combiner == Combiner::kMax) {
      // Its values need no check: they are compared with positions, never used as such.
      TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("argmax", call.Input(kArgmax)));
    }
    return VisitElementType(dtype(),
                            [&](auto element) { return RunAs<decltype(element)>(call, inputs); });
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
