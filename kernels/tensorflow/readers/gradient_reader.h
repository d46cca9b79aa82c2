// Reads what EmbeddingBagGrad has beyond a lookup, and allocates its outputs.

#ifndef KERNELS_TENSORFLOW_READERS_GRADIENT_READER_H_
#define KERNELS_TENSORFLOW_READERS_GRADIENT_READER_H_

#include <cstdint>
#include <new>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/gradients.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

class GradientReader {
 public:
  using Op = at::ResourceEmbeddingBagGrad;

  explicit GradientReader(tf::OpKernelConstruction* context)
      : dense_(context->input_type(Op::kParams) != tf::DT_RESOURCE) {
    OP_REQUIRES_VALUE(wants_params_, context, PerTable(context, "wants_params_grad", true));
    OP_REQUIRES_VALUE(wants_weights_, context, PerTable(context, "wants_weights_grad", true));
  }

  // A tensor's gradient is dense. A variable's has only the rows that were used.
  bool dense() const { return dense_; }

  template <typename T>
  static absl::StatusOr<Upstream<T>> ReadUpstream(const Call& call, const LookupInputs& inputs) {
    TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", call.Input(Op::kGrad)));
    if (inputs.pooling.combiner == Combiner::kMax) {
      // Its values need no check: they are compared with positions, never used as such.
      TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("argmax", call.Input(Op::kArgmax)));
    }
    const int64_t width = inputs.table_shape.width;
    return Upstream<T>{MatrixOf<const T>(call.Input(Op::kGrad), width),
                       MatrixOf<const int32_t>(call.Input(Op::kArgmax), width)};
  }

  template <typename T>
  absl::StatusOr<Gradients<T>> Allocate(const Call& call, const LookupInputs& inputs) const {
    // tf.gradients cannot say which gradients are wanted, but the executor knows which are read.
    const auto is_read = [&](int list) { return call.context->output_required(call.Index(list)); };
    const bool wants_weights =
        wants_weights_[call.table] && inputs.weights && is_read(Op::kWeightsGrad);
    TF_ASSIGN_OR_RETURN(auto* weights,
                        AllocateOutputIf(wants_weights, call.context, call.Index(Op::kWeightsGrad),
                                         inputs.indices->shape()));
    Gradients<T> gradients{dense_, nullptr, DataOf<Accumulator<T>>(*weights)};
    if (wants_params_[call.table] &&
        (is_read(Op::kParamsGrad) || (!dense_ && is_read(Op::kRows)))) {
      gradients.allocate_table = [this, call, shape = inputs.table_shape](int64_t rows) {
        const auto table = AllocateTable<T>(call, shape, rows);
        if (!table.ok()) throw std::bad_alloc();
        return *table;
      };
    } else {
      TF_RETURN_IF_ERROR(AllocateTable<T>(call, TableShape(), 0).status());
    }
    return gradients;
  }

 private:
  template <typename T>
  absl::StatusOr<TableGradient<T>> AllocateTable(const Call& call, const TableShape& table,
                                                 int64_t rows) const {
    const tf::TensorShape rows_shape({rows});
    TF_ASSIGN_OR_RETURN(const auto shape, table.RowsFor(rows_shape));
    TF_ASSIGN_OR_RETURN(auto* values,
                        AllocateOutput(call.context, call.Index(Op::kParamsGrad), shape));
    TableGradient<T> gradient{MatrixOf<T>(*values, table.width)};
    if (!dense_) {
      TF_ASSIGN_OR_RETURN(auto* ids,
                          AllocateOutput(call.context, call.Index(Op::kRows), rows_shape));
      gradient.ids = DataOf<int64_t>(*ids);
    }
    return gradient;
  }

  bool dense_;
  std::vector<bool> wants_params_;
  std::vector<bool> wants_weights_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_GRADIENT_READER_H_
