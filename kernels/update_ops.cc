// ResourceSparseUpdate and MergeSlices.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/cpu/merge.h"
#include "kernels/cpu/sparse_update.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/tables.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

// Checks a sparse gradient, ids included, against the shape of its table.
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
  const Ids ids = IdsOf(indices);
  if (const auto position = IdFilter(Pooling(), table.rows).FindError(ids, 0, size)) {
    return Invalid("The gradient's ",
                   DescribeBadId(absl::StrCat(*position), ids[*position], table.rows));
  }
  return Slices<V>{ids, {DataOf<const V>(values), size, table.width}};
}

// Makes the rule of this name, if it has these numbers of slots and settings.
template <typename V, size_t kIndex = 0>
absl::StatusOr<AnyRule<V>> MakeRule(const std::string& name, int slots, int64_t settings,
                                    const Step& step) {
  if constexpr (kIndex == std::variant_size_v<AnyRule<V>>) {
    return Invalid("There is no update rule '", name, "'.");
  } else {
    using Rule = std::variant_alternative_t<kIndex, AnyRule<V>>;
    if (name != Rule::kName) return MakeRule<V, kIndex + 1>(name, slots, settings, step);
    if (slots != Rule::kSlots || settings != Rule::kSettings) {
      return Invalid("The rule '", name, "' takes ", Rule::kSlots, " slots and ", Rule::kSettings,
                     " settings, not ", slots, " and ", settings, ".");
    }
    return AnyRule<V>(Rule(step));
  }
}

class SparseUpdateOp final : public CpuOp {
 public:
  explicit SparseUpdateOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    tf::DataType dtype = tf::DT_INVALID;
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype));
    OP_REQUIRES_OK(context, context->GetAttr("num_slots", &slots_));
    OP_REQUIRES_OK(context, context->GetAttr("rule", &rule_));
    OP_REQUIRES_OK(context, context->GetAttr("seed", &seed_));
    dtypes_.assign(1 + slots_, AccumulatorType(dtype));
    dtypes_[0] = dtype;
  }

 private:
  // The inputs that follow the table and its slots.
  enum Input : uint8_t { kIndices, kValues, kLearningRate, kEarlierSteps, kWeightDecay, kSettings };

  const tf::Tensor& InputOf(tf::OpKernelContext* context, Input input) const {
    return context->input(1 + slots_ + input);
  }

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    for (const Input input : {kLearningRate, kEarlierSteps, kWeightDecay}) {
      if (InputOf(context, input).dims() != 0) {
        return Invalid("learning_rate, earlier_steps and weight_decay must be scalars.");
      }
    }
    Tables variables;
    TF_RETURN_IF_ERROR(variables.OpenForWriting(context, dtypes_));
    return VisitElementType(dtypes_[0], [&](auto element) -> absl::Status {
      using T = decltype(element);
      TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(variables[0]));
      TF_ASSIGN_OR_RETURN(const auto update, ReadUpdate<T>(context, variables, shape));
      TF_ASSIGN_OR_RETURN(
          const auto gradient,
          ReadSlices<Accumulator<T>>(InputOf(context, kIndices), InputOf(context, kValues), shape));
      cpu::SparseUpdate<T>::Run(update, gradient, threads);
      return absl::OkStatus();
    });
  }

  template <typename T>
  absl::StatusOr<Update<T>> ReadUpdate(tf::OpKernelContext* context, const Tables& variables,
                                       const TableShape& shape) const {
    using V = Accumulator<T>;
    const tf::Tensor& rate = InputOf(context, kLearningRate);
    const tf::Tensor& settings = InputOf(context, kSettings);
    const Step step{rate.dtype() == tf::DT_FLOAT ? rate.scalar<float>()() : rate.scalar<double>()(),
                    InputOf(context, kEarlierSteps).scalar<int64_t>()(),
                    DataOf<const double>(settings)};
    TF_ASSIGN_OR_RETURN(const auto rule, MakeRule<V>(rule_, slots_, settings.NumElements(), step));
    const auto decay =
        static_cast<V>(InputOf(context, kWeightDecay).scalar<double>()() * step.learning_rate);
    Update<T> update{{DataOf<T>(variables[0]), shape.rows, shape.width},
                     {},
                     rule,
                     decay,
                     MixInto(MixInto(1, seed_), step.earlier_steps)};

    const tf::TensorShape slot_shape = std::holds_alternative<RowwiseAdagrad<V>>(rule)
                                           ? tf::TensorShape({shape.rows})
                                           : variables[0].shape();
    for (int slot = 0; slot < slots_; ++slot) {
      const tf::Tensor& tensor = variables[1 + slot];
      if (tensor.shape() != slot_shape) {
        return Invalid("Slot ", slot, " must have shape ", slot_shape.DebugString(),
                       ", but has shape ", tensor.shape().DebugString(), ".");
      }
      update.slots[slot] = DataOf<V>(tensor);
    }
    return update;
  }

  std::vector<tf::DataType> dtypes_;  // Of the table and its slots.
  int slots_ = 0;
  std::string rule_;
  int64_t seed_ = 0;
};

class MergeSlicesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& rows = context->input(2);
    if (rows.dims() != 0 || rows.scalar<int64_t>()() < 0 ||
        rows.scalar<int64_t>()() > cpu::kMaxKeyLimit) {
      return Invalid("num_rows must be a scalar from 0 to ", cpu::kMaxKeyLimit, ".");
    }
    TF_ASSIGN_OR_RETURN(auto table, TableShape::Of(context->input(1)));
    table.rows = rows.scalar<int64_t>()();
    return context->input_dtype(1) == tf::DT_FLOAT ? RunAs<float>(context, table, threads)
                                                   : RunAs<double>(context, table, threads);
  }

  template <typename V>
  static absl::Status RunAs(tf::OpKernelContext* context, const TableShape& table,
                            const cpu::Threads& threads) {
    const tf::Tensor& indices = context->input(0);
    TF_ASSIGN_OR_RETURN(const auto slices, ReadSlices<V>(indices, context->input(1), table));
    if (cpu::IsMerged(slices.ids, slices.values.rows)) {
      TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, 0, indices.shape()));
      auto* wide = DataOf<int64_t>(*ids);
      for (int64_t i = 0; i < slices.values.rows; ++i) wide[i] = slices.ids[i];
      context->set_output(1, context->input(1));
      return absl::OkStatus();
    }

    const cpu::Merger<V> merger(slices, table.rows, threads);
    const tf::TensorShape ids_shape({merger.count()});
    TF_ASSIGN_OR_RETURN(const auto values_shape, table.RowsFor(ids_shape));
    TF_ASSIGN_OR_RETURN(auto* ids, AllocateOutput(context, 0, ids_shape));
    TF_ASSIGN_OR_RETURN(auto* values, AllocateOutput(context, 1, values_shape));
    std::copy_n(merger.ids(), merger.count(), DataOf<int64_t>(*ids));
    const Matrix<V> merged = MatrixOf<V>(*values, table.width);
    merger.ForEachRun(threads, [&](int64_t first, Matrix<const V> sums) {
      std::copy_n(sums.data, sums.rows * sums.width, merged.Row(first));
    });
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name("ResourceSparseUpdate").Device(tf::DEVICE_CPU), SparseUpdateOp);
REGISTER_KERNEL_BUILDER(Name("MergeSlices").Device(tf::DEVICE_CPU), MergeSlicesOp);

}  // namespace
}  // namespace tf_embeddingbag
