// What the ops that update a table share. ops/update_ops.cc describes their inputs.

#ifndef KERNELS_UPDATE_OP_H_
#define KERNELS_UPDATE_OP_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// Checks the shapes of a sparse gradient, but not its ids.
template <typename V>
absl::StatusOr<Slices<V>> ReadSlices(const tf::Tensor& indices, const tf::Tensor& values,
                                     const TableShape& table) {
  if (indices.dims() != 1) {
    return Invalid("The gradient's indices must be a vector, but have shape ",
                   indices.shape().DebugString(), ".");
  }
  const int64_t size = indices.NumElements();
  TF_RETURN_IF_ERROR(CheckCount(size, "ids"));
  TF_ASSIGN_OR_RETURN(const auto shape, table.RowsFor(indices.shape()));
  if (values.shape() != shape || values.dtype() != tf::DataTypeToEnum<V>::value) {
    return Invalid("The gradient's values must be ",
                   tf::DataTypeString(tf::DataTypeToEnum<V>::value), " of shape ",
                   shape.DebugString(), ", but are ", tf::DataTypeString(values.dtype()),
                   " of shape ", values.shape().DebugString(), ".");
  }
  return Slices<V>{IdsOf(indices), {DataOf<const V>(values), size, table.width}};
}

class UpdateOp : public CpuOp {
 public:
  explicit UpdateOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_OK(context, context->GetAttr("rule", &rule_));
    OP_REQUIRES_OK(context, context->GetAttr("seed", &seed_));
  }

 protected:
  tf::DataType dtype() const { return dtype_; }
  const std::string& rule_name() const { return rule_; }

  // Reads the last four inputs. Returns an update that still lacks its table and slots.
  template <typename T>
  absl::StatusOr<Update<T>> ReadStep(tf::OpKernelContext* context, int64_t slots) const {
    using V = Accumulator<T>;
    const int first = context->num_inputs() - 4;
    const tf::Tensor& rate = context->input(first);
    const tf::Tensor& earlier_steps = context->input(first + 1);
    const tf::Tensor& weight_decay = context->input(first + 2);
    const tf::Tensor& settings = context->input(first + 3);
    if (rate.dims() != 0 || earlier_steps.dims() != 0 || weight_decay.dims() != 0) {
      return Invalid("learning_rate, earlier_steps and weight_decay must be scalars.");
    }
    const Step step{rate.dtype() == tf::DT_FLOAT ? rate.scalar<float>()() : rate.scalar<double>()(),
                    earlier_steps.scalar<int64_t>()(), DataOf<const double>(settings)};
    TF_ASSIGN_OR_RETURN(const auto rule, MakeRule<V>(slots, settings.NumElements(), step));
    const auto decay = static_cast<V>(weight_decay.scalar<double>()() * step.learning_rate);
    return Update<T>{{}, {}, rule, decay, MixInto(MixInto(1, seed_), step.earlier_steps)};
  }

 private:
  // Makes the op's rule, if it has these numbers of slots and settings.
  template <typename V, size_t kIndex = 0>
  absl::StatusOr<AnyRule<V>> MakeRule(int64_t slots, int64_t settings, const Step& step) const {
    if constexpr (kIndex == std::variant_size_v<AnyRule<V>>) {
      return Invalid("There is no update rule '", rule_, "'.");
    } else {
      using Rule = std::variant_alternative_t<kIndex, AnyRule<V>>;
      if (rule_ != Rule::kName) return MakeRule<V, kIndex + 1>(slots, settings, step);
      if (slots != Rule::kSlots || settings != Rule::kSettings) {
        return Invalid("The rule '", rule_, "' takes ", Rule::kSlots, " slots and ",
                       Rule::kSettings, " settings, not ", slots, " and ", settings, ".");
      }
      return AnyRule<V>(Rule(step));
    }
  }

  tf::DataType dtype_ = tf::DT_INVALID;
  std::string rule_;
  int64_t seed_ = 0;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_UPDATE_OP_H_
