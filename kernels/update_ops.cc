// ResourceSparseUpdate, ResourceEmbeddingBagUpdate and MergeSlices.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/core/update.h"
#include "kernels/cpu/bag_update.h"
#include "kernels/cpu/balance.h"
#include "kernels/cpu/merge.h"
#include "kernels/cpu/sparse_update.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/lookup_op.h"
#include "kernels/tables.h"
#include "kernels/update_op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

// Checks a sparse gradient, ids included, against the shape of its table.
template <typename V>
absl::StatusOr<Slices<V>> ReadSlicesOfRows(const tf::Tensor& indices, const tf::Tensor& values,
                                           const TableShape& table) {
  TF_ASSIGN_OR_RETURN(const auto slices, ReadSlices<V>(indices, values, table));
  const IdFilter filter(Pooling(), table.rows);
  if (const auto position = filter.FindError(slices.ids, 0, slices.values.rows)) {
    return Invalid("The gradient's ",
                   DescribeBadId(absl::StrCat(*position), slices.ids[*position], table.rows));
  }
  return slices;
}

// An update whose first inputs are N variables, and then the slots of each in turn.
class VariableUpdateOp : public UpdateOp {
 public:
  explicit VariableUpdateOp(tf::OpKernelConstruction* context) : UpdateOp(context) {
    if (context->HasAttr("N")) OP_REQUIRES_OK(context, context->GetAttr("N", &tables_));
    int all_slots = 0;
    OP_REQUIRES_OK(context, context->GetAttr("num_slots", &all_slots));
    OP_REQUIRES(context, all_slots % tables_ == 0, Invalid("All tables must have as many slots."));
    slots_ = all_slots / tables_;
    dtypes_.assign(tables_, dtype());
    dtypes_.insert(dtypes_.end(), all_slots, AccumulatorType(dtype()));
  }

 protected:
  int TableCount() const { return tables_; }

  // Lists are counted from the first after the slots.
  const tf::Tensor& InputOf(tf::OpKernelContext* context, int list, int table = 0) const {
    return context->input((1 + slots_ + list) * tables_ + table);
  }

  absl::Status Open(tf::OpKernelContext* context, Tables& variables) const {
    return variables.OpenForWriting(context, dtypes_);
  }

  template <typename T>
  absl::StatusOr<Update<T>> ReadUpdate(tf::OpKernelContext* context, const Tables& variables,
                                       int table = 0) const {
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

 private:
  std::vector<tf::DataType> dtypes_;  // Of the tables and their slots.
  int tables_ = 1;
  int slots_ = 0;  // Of each table.
};

class SparseUpdateOp final : public VariableUpdateOp {
 public:
  using VariableUpdateOp::VariableUpdateOp;

 private:
  enum Input : uint8_t { kIndices, kValues };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return VisitElementType(dtype(), [&](auto element) -> absl::Status {
      using T = decltype(element);
      Tables variables;
      TF_RETURN_IF_ERROR(Open(context, variables));
      TF_ASSIGN_OR_RETURN(const auto update, ReadUpdate<T>(context, variables));
      TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(variables[0]));
      TF_ASSIGN_OR_RETURN(const auto gradient,
                          ReadSlicesOfRows<Accumulator<T>>(InputOf(context, kIndices),
                                                           InputOf(context, kValues), shape));
      cpu::SparseUpdate<T>::Run(update, gradient, threads);
      return absl::OkStatus();
    });
  }
};

class BagUpdateOp final : public VariableUpdateOp {
 public:
  explicit BagUpdateOp(tf::OpKernelConstruction* context) : VariableUpdateOp(context) {
    OP_REQUIRES_VALUE(poolings_, context, ReadPoolings(context));
    OP_REQUIRES_VALUE(ragged_, context, PerTable(context, "ragged", false));
    OP_REQUIRES_VALUE(weighted_, context, PerTable(context, "weighted", false));
  }

 private:
  enum Input : uint8_t { kIndices, kRowSplits, kWeights, kUpstream };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    Tables variables;
    TF_RETURN_IF_ERROR(Open(context, variables));
    std::vector<LookupInputs> inputs(TableCount());
    std::vector<double> costs(TableCount());
    for (int table = 0; table < TableCount(); ++table) {
      TF_ASSIGN_OR_RETURN(inputs[table], ReadInputs(context, variables, table));
      costs[table] = LookupCost(inputs[table], dtype());
    }

    std::vector<absl::Status> outcomes(TableCount());
    cpu::RunBalanced(costs, threads, [&](int table, const cpu::Threads& share) {
      outcomes[table] = dtype() == tf::DT_FLOAT
                            ? RunTable<float>(context, variables, table, inputs[table], share)
                            : RunTable<double>(context, variables, table, inputs[table], share);
    });
    for (const absl::Status& outcome : outcomes) TF_RETURN_IF_ERROR(outcome);
    return absl::OkStatus();
  }

  absl::StatusOr<LookupInputs> ReadInputs(tf::OpKernelContext* context, const Tables& variables,
                                          int table) const {
    return LookupInputs::Check(variables[table], InputOf(context, kIndices, table),
                               ragged_[table] ? &InputOf(context, kRowSplits, table) : nullptr,
                               weighted_[table] ? &InputOf(context, kWeights, table) : nullptr,
                               poolings_[table]);
  }

  template <typename V>
  absl::Status RunTable(tf::OpKernelContext* context, const Tables& variables, int table,
                        const LookupInputs& inputs, const cpu::Threads& threads) const {
    TF_ASSIGN_OR_RETURN(const auto update, ReadUpdate<V>(context, variables, table));
    const tf::Tensor& upstream = InputOf(context, kUpstream, table);
    TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", upstream));
    const bool valid = cpu::UpdateFromBags(
        update, inputs.As<V>(), MatrixOf<const V>(upstream, update.table.width), threads);
    return valid ? absl::OkStatus() : inputs.BadIdError();
  }

  std::vector<Pooling> poolings_;
  std::vector<bool> ragged_;
  std::vector<bool> weighted_;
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
    TF_ASSIGN_OR_RETURN(const auto slices, ReadSlicesOfRows<V>(indices, context->input(1), table));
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
REGISTER_KERNEL_BUILDER(Name("ResourceEmbeddingBagUpdate").Device(tf::DEVICE_CPU), BagUpdateOp);
REGISTER_KERNEL_BUILDER(Name("MergeSlices").Device(tf::DEVICE_CPU), MergeSlicesOp);

}  // namespace
}  // namespace tf_embeddingbag
