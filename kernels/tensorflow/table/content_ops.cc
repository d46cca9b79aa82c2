// The ops that edit and export a dynamic table.

#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

template <typename Value>
absl::Status SetScalar(tf::OpKernelContext* context, int index, Value value) {
  TF_ASSIGN_OR_RETURN(tf::Tensor * output, AllocateOutput(context, index, {}));
  output->scalar<Value>()() = value;
  return absl::OkStatus();
}

template <typename ValueAt>
absl::Status SetVector(tf::OpKernelContext* context, int index, int64_t size, ValueAt value_at) {
  TF_ASSIGN_OR_RETURN(tf::Tensor * output, AllocateOutput(context, index, {size}));
  auto* elements = DataOf<int64_t>(*output);
  for (int64_t i = 0; i < size; ++i) elements[i] = value_at(i);
  return absl::OkStatus();
}

template <typename RowAt>
absl::Status SetValues(tf::OpKernelContext* context, int index, const Table& table, int64_t size,
                       RowAt row_at) {
  const dynamic::Rows::Column& values = table.rows().values();
  const int64_t bytes = values.type.Bytes();
  TF_ASSIGN_OR_RETURN(tf::Tensor * output,
                      AllocateOutput(context, index, {size, values.type.width}));
  char* rows = DataOf<char>(*output);
  for (int64_t i = 0; i < size; ++i) std::memcpy(rows + i * bytes, values.At(row_at(i)), bytes);
  return absl::OkStatus();
}

class EditOp final : public FlaggedOp {
 public:
  explicit EditOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "clear") {}

 private:
  using Op = at::DynamicTableEdit;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    TF_ASSIGN_OR_RETURN(const auto removed, ReadKeys(context->input(Op::kRemovedKeys)));
    const tf::Tensor& values = context->input(Op::kValues);
    const tf::Tensor& seed = context->input(Op::kSeed);
    if (seed.NumElements() > 1) return Invalid("seed must have at most one element.");
    return WriteTable(context, values.dtype(), [&](Table& table) -> absl::Status {
      TF_ASSIGN_OR_RETURN(const auto shape, RowsShape(context->input(Op::kKeys), table));
      if (values.shape() != shape) {
        return Invalid("values must have a row for each key, and so the shape ",
                       shape.DebugString(), ", but has shape ", values.shape().DebugString(), ".");
      }
      if (flag()) {
        Table fresh(table.options());
        fresh.Edit({}, keys, DataOf<const char>(values), threads);
        table = std::move(fresh);
      } else {
        table.Edit(removed, keys, DataOf<const char>(values), threads);
      }
      if (seed.NumElements() == 1) table.SetSeed(*DataOf<const int64_t>(seed));
      return absl::OkStatus();
    });
  }
};

class EvictOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableEvict;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      table.Evict(keys);
      return absl::OkStatus();
    });
  }
};

class StampsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableStamps;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    const tf::Tensor& given = context->input(Op::kNewStamps);
    if (given.NumElements() != 0 && given.NumElements() != 2) {
      return Invalid("new_stamps must be empty, or have two elements.");
    }
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      const auto* stamps = DataOf<const int64_t>(given);
      if (given.NumElements() == 2) table.SetStamps({stamps[0], stamps[1]});
      const dynamic::Stamps now = table.history().stamps;
      return SetVector(context, Op::kStamps, 2,
                       [&](int64_t i) { return i ? now.exported : now.applied; });
    });
  }
};

class SizeOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableSize;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) {
      return SetScalar(context, Op::kSize, table.rows().size());
    });
  }
};

class SeedOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableSeed;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) {
      return SetScalar(context, Op::kSeed, table.options().first_values.seed);
    });
  }
};

class ExportOp final : public FlaggedOp {
 public:
  explicit ExportOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "with_values") {}

 private:
  using Op = at::DynamicTableExport;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    const tf::DataType dtype = output_type(Op::kValues);
    return ReadTable(context, kTableInput, dtype, [&](const Table& table) -> absl::Status {
      const dynamic::Rows& rows = table.rows();
      const auto key_at = [&](int64_t row) { return rows.keys()[row]; };
      const auto score_at = [&](int64_t row) {
        return dynamic::ScoreOf(rows.counters(row), table.options().evict);
      };
      TF_RETURN_IF_ERROR(SetVector(context, Op::kKeys, rows.size(), key_at));
      TF_RETURN_IF_ERROR(SetVector(context, Op::kScores, rows.size(), score_at));
      return SetValues(context, Op::kValues, table, flag() ? rows.size() : 0,
                       [](int64_t row) { return row; });
    });
  }
};

class TakeChangesOp final : public FlaggedOp {
 public:
  explicit TakeChangesOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "full") {
    OP_REQUIRES_OK(context, context->GetAttr("with_values", &with_values_));
  }

 private:
  using Op = at::DynamicTableTakeChanges;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return WriteTable(context, output_type(Op::kValues), [&](Table& table) -> absl::Status {
      const dynamic::Changes changes = table.ListChanges(flag());
      const auto size = static_cast<int64_t>(changes.rows.size());
      const auto row_at = [&](int64_t i) { return changes.rows[i]; };
      const auto key_at = [&](int64_t i) { return table.rows().keys()[row_at(i)]; };
      TF_RETURN_IF_ERROR(SetVector(context, Op::kKeys, size, key_at));
      TF_RETURN_IF_ERROR(SetValues(context, Op::kValues, table, with_values_ ? size : 0, row_at));
      TF_RETURN_IF_ERROR(SetVector(context, Op::kRemovedKeys, changes.removed_keys.size(),
                                   [&](int64_t i) { return changes.removed_keys[i]; }));
      TF_RETURN_IF_ERROR(SetScalar(context, Op::kIsFull, changes.is_everything));
      table.ForgetChanges();
      return absl::OkStatus();
    });
  }

  bool with_values_ = true;
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableEdit").Device(tf::DEVICE_CPU), EditOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableEvict").Device(tf::DEVICE_CPU), EvictOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableStamps").Device(tf::DEVICE_CPU), StampsOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableSize").Device(tf::DEVICE_CPU), SizeOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableSeed").Device(tf::DEVICE_CPU), SeedOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableExport").Device(tf::DEVICE_CPU), ExportOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableTakeChanges").Device(tf::DEVICE_CPU), TakeChangesOp);

}  // namespace
}  // namespace tf_embeddingbag
