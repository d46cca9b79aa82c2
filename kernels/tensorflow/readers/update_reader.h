// Reads the ops that update a table. ops/update_ops.cc describes their inputs.

#ifndef KERNELS_TENSORFLOW_READERS_UPDATE_READER_H_
#define KERNELS_TENSORFLOW_READERS_UPDATE_READER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/gradients.h"
#include "kernels/core/pooling.h"
#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/core/update.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/tables.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "ops/attributes.h"
#include "ops/positions.h"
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

// Checks a sparse gradient's ids, which must be on the host.
inline absl::Status CheckSliceIds(const tf::Tensor& indices, int64_t rows) {
  const Ids ids = IdsOf(indices);
  const auto position = IdFilter(Pooling(), rows).FindError(ids, 0, indices.NumElements());
  if (!position) return absl::OkStatus();
  return Invalid("The gradient's ", DescribeBadId(absl::StrCat(*position), ids[*position], rows));
}

// The shape of the table that the inputs of MergeSlices are for.
inline absl::StatusOr<TableShape> ReadMergedShape(tf::OpKernelContext* context) {
  const tf::Tensor& rows = context->input(at::MergeSlices::kNumRows);
  if (rows.dims() != 0 || rows.scalar<int64_t>()() < 0 || rows.scalar<int64_t>()() > kMaxRows) {
    return Invalid("num_rows must be a scalar from 0 to ", kMaxRows, ".");
  }
  TF_ASSIGN_OR_RETURN(auto table, TableShape::Of(context->input(at::MergeSlices::kValues)));
  table.rows = rows.scalar<int64_t>()();
  return table;
}

// Allocates the outputs of MergeSlices.
template <typename V>
absl::StatusOr<TableGradient<V>> AllocateMerged(tf::OpKernelContext* context,
                                                const TableShape& table, int64_t count) {
  const tf::TensorShape ids_shape({count});
  TF_ASSIGN_OR_RETURN(const auto values_shape, table.RowsFor(ids_shape));
  TF_ASSIGN_OR_RETURN(auto* ids,
                      AllocateOutput(context, at::MergeSlices::kMergedIndices, ids_shape));
  TF_ASSIGN_OR_RETURN(auto* values,
                      AllocateOutput(context, at::MergeSlices::kMergedValues, values_shape));
  return TableGradient<V>{MatrixOf<V>(*values, table.width), DataOf<int64_t>(*ids)};
}

// The attributes and inputs that every update has.
class StepReader {
 public:
  explicit StepReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_OK(context, context->GetAttr("rule", &rule_));
    OP_REQUIRES_OK(context, context->GetAttr("seed", &seed_));
  }

  tf::DataType dtype() const { return dtype_; }

  // Reads the inputs that every update ends with. The result still lacks its table and slots.
  template <typename T>
  absl::StatusOr<Update<T>> ReadStep(tf::OpKernelContext* context, int64_t slots) const {
    using V = Accumulator<T>;
    using Op = at::ResourceSparseUpdate;
    const int shift = context->num_inputs() - 1 - Op::kSettings;
    const tf::Tensor& rate = context->input(shift + Op::kLearningRate);
    const tf::Tensor& earlier_steps = context->input(shift + Op::kEarlierSteps);
    const tf::Tensor& weight_decay = context->input(shift + Op::kWeightDecay);
    const tf::Tensor& settings = context->input(shift + Op::kSettings);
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

// An update whose first inputs are N variables, and then the slots of each in turn.
class UpdateReader : public StepReader {
 public:
  explicit UpdateReader(tf::OpKernelConstruction* context) : StepReader(context) {
    if (context->HasAttr("N")) OP_REQUIRES_OK(context, context->GetAttr("N", &tables_));
    int all_slots = 0;
    OP_REQUIRES_OK(context, context->GetAttr("num_slots", &all_slots));
    OP_REQUIRES(context, all_slots % tables_ == 0, Invalid("All tables must have as many slots."));
    slots_ = all_slots / tables_;
    dtypes_.assign(tables_, dtype());
    dtypes_.insert(dtypes_.end(), all_slots, AccumulatorType(dtype()));
  }

  absl::Status Open(tf::OpKernelContext* context, Tables& variables) const {
    return variables.OpenForWriting(context, dtypes_);
  }

  template <typename T>
  struct Sparse {
    Update<T> update;
    Slices<Accumulator<T>> gradient;
    const tf::Tensor* indices;
  };

  // Checks the inputs of ResourceSparseUpdate, but not its ids.
  template <typename T>
  absl::StatusOr<Sparse<T>> ReadSparse(tf::OpKernelContext* context,
                                       const Tables& variables) const {
    using Op = at::ResourceSparseUpdate;
    const int shift = slots_ - 1;
    const tf::Tensor& indices = context->input(shift + Op::kIndices);
    TF_ASSIGN_OR_RETURN(const auto update, ReadUpdate<T>(context, variables, 0));
    TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(variables[0]));
    TF_ASSIGN_OR_RETURN(
        const auto gradient,
        ReadSlices<Accumulator<T>>(indices, context->input(shift + Op::kValues), shape));
    return Sparse<T>{update, gradient, &indices};
  }

  template <typename V>
  struct Fused {
    LookupInputs inputs;
    Update<V> update;
    Matrix<const V> upstream;
  };

  // Checks one table's inputs of ResourceEmbeddingBagUpdate, but not its ids and splits.
  template <typename V>
  absl::StatusOr<Fused<V>> ReadFused(Call call, const Tables& variables,
                                     const LookupReader& lookups) const {
    call.first_input = slots_ * tables_;  // But for the slots, the lists are those of a lookup.
    const tf::Tensor& upstream = call.Input(at::ResourceEmbeddingBagUpdate::kGrad - 1);
    TF_ASSIGN_OR_RETURN(const auto inputs, lookups.ReadUnclipped(call, variables[call.table]));
    if (inputs.pooling.combiner == Combiner::kMax) return Invalid("combiner cannot be 'max' here.");
    TF_ASSIGN_OR_RETURN(const auto update, ReadUpdate<V>(call.context, variables, call.table));
    TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", upstream));
    return Fused<V>{inputs, update, MatrixOf<const V>(upstream, update.table.width)};
  }

 private:
  template <typename T>
  absl::StatusOr<Update<T>> ReadUpdate(tf::OpKernelContext* context, const Tables& variables,
                                       int table) const {
    TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(variables[table]));
    TF_ASSIGN_OR_RETURN(auto update, ReadStep<T>(context, slots_));
    update.table = {DataOf<T>(variables[table]), shape.rows, shape.width};
    const tf::TensorShape slot_shape =
        update.IsRowwise() ? tf::TensorShape({shape.rows}) : variables[table].shape();
    for (int slot = 0; slot < slots_; ++slot) {
      const tf::Tensor& tensor = variables[tables_ + table * slots_ + slot];
      if (tensor.shape() != slot_shape) {
        return Invalid("Slot ", slot, " must have shape ", slot_shape.DebugString(),
                       ", but has shape ", tensor.shape().DebugString(), ".");
      }
      update.slots[slot] = DataOf<Accumulator<T>>(tensor);
    }
    return update;
  }

  std::vector<tf::DataType> dtypes_;  // Of the tables and their slots.
  int tables_ = 1;
  int slots_ = 0;  // Of each table.
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_UPDATE_READER_H_
