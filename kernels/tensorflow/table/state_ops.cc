// The two halves of a dynamic table's step under a rule that is not ours.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/table/table.h"
#include "kernels/table/training.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

class StateOp : public CpuOp {
 public:
  explicit StateOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    tf::DataType slots_type = tf::DT_INVALID;
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_OK(context, context->GetAttr("Tslots", &slots_type));
    OP_REQUIRES(context, slots_type == AccumulatorType(dtype_),
                Invalid("Slots must be double in a table of doubles, and otherwise float."));
    OP_REQUIRES_OK(context, context->GetAttr("slot_names", &names_));
    constexpr int kMaxBytes = dynamic::SlotType::kMaxNameBytes;
    for (const std::string& name : names_) {
      OP_REQUIRES(context,
                  name.size() <= kMaxBytes && name.find('\0') == std::string::npos &&
                      std::count(names_.begin(), names_.end(), name) == 1,
                  Invalid("slot_names must be distinct texts of at most ", kMaxBytes, " bytes."));
    }
  }

 protected:
  tf::DataType dtype() const { return dtype_; }

  // The result still lacks its values and slots, which have these shapes.
  template <typename Byte>
  absl::StatusOr<dynamic::State<Byte>> Read(tf::OpKernelContext* context, const Table& table,
                                            tf::TensorShape& of_values,
                                            tf::TensorShape& of_slots) const {
    using Op = at::DynamicTableReadState;
    const tf::Tensor& initial = context->input(Op::kInitialSlots);
    const auto slots = static_cast<int64_t>(names_.size());
    if (context->input(Op::kKeys).dims() != 1 || initial.NumElements() != slots) {
      return Invalid("keys must be a vector, and initial_slots have a value for each name.");
    }
    dynamic::State<Byte> state;
    TF_ASSIGN_OR_RETURN(state.keys, ReadKeys(context->input(Op::kKeys)));
    TF_ASSIGN_OR_RETURN(of_values, RowsShape(context->input(Op::kKeys), table));
    of_slots = of_values;
    TF_RETURN_IF_ERROR(of_slots.InsertDimWithStatus(0, slots));
    for (int64_t i = 0; i < slots; ++i) {
      state.types.push_back({names_[i], table.options().type.width, DataOf<double>(initial)[i]});
    }
    return state;
  }

 private:
  tf::DataType dtype_ = tf::DT_INVALID;
  std::vector<std::string> names_;
};

class ReadStateOp final : public StateOp {
 public:
  using StateOp::StateOp;

 private:
  using Op = at::DynamicTableReadState;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return ReadTable(context, kTableInput, dtype(), [&](const Table& table) -> absl::Status {
      tf::TensorShape of_values;
      tf::TensorShape of_slots;
      TF_ASSIGN_OR_RETURN(auto state, Read<char>(context, table, of_values, of_slots));
      TF_ASSIGN_OR_RETURN(auto* values, AllocateOutput(context, Op::kValues, of_values));
      TF_ASSIGN_OR_RETURN(auto* slots, AllocateOutput(context, Op::kSlots, of_slots));
      state.values = DataOf<char>(*values);
      state.slots = DataOf<char>(*slots);
      dynamic::ReadState(table, state, threads);
      return absl::OkStatus();
    });
  }
};

class WriteStateOp final : public StateOp {
 public:
  using StateOp::StateOp;

 private:
  using Op = at::DynamicTableWriteState;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    const tf::Tensor& values = context->input(Op::kValues);
    const tf::Tensor& slots = context->input(Op::kSlots);
    return WriteTable(context, dtype(), [&](Table& table) -> absl::Status {
      tf::TensorShape of_values;
      tf::TensorShape of_slots;
      TF_ASSIGN_OR_RETURN(auto state, Read<const char>(context, table, of_values, of_slots));
      if (values.shape() != of_values || slots.shape() != of_slots) {
        return Invalid("values and slots must have the shapes ", of_values.DebugString(), " and ",
                       of_slots.DebugString(), ".");
      }
      state.values = DataOf<const char>(values);
      state.slots = DataOf<const char>(slots);
      dynamic::WriteState(table, state, threads);
      return absl::OkStatus();
    });
  }
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableReadState").Device(tf::DEVICE_CPU), ReadStateOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableWriteState").Device(tf::DEVICE_CPU), WriteStateOp);

}  // namespace
}  // namespace tf_embeddingbag
