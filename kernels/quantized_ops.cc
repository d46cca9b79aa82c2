// QuantizedEmbeddingBag, for tensors and for variables.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/attributes.h"
#include "kernels/core/quantized.h"
#include "kernels/cpu/group.h"
#include "kernels/cpu/quantized_forward.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/lookup_op.h"
#include "kernels/matrix_lookup_op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class QuantizedBagOp final : public MatrixLookupOp {
 public:
  explicit QuantizedBagOp(tf::OpKernelConstruction* context) : MatrixLookupOp(context) {
    int version = 0;
    OP_REQUIRES_OK(context, context->GetAttr("layout_version", &version));
    OP_REQUIRES(context, version == RowLayout::kVersion,
                Invalid("The rows have layout version ", version, ", but this release reads only ",
                        RowLayout::kVersion, "."));
    OP_REQUIRES_VALUE(const auto bits, context, PerTable<int64_t>(context, "bits", 0));
    OP_REQUIRES_VALUE(const auto widths, context, PerTable<int64_t>(context, "width", 0));
    for (int table = 0; table < TableCount(); ++table) {
      OP_REQUIRES(context, bits[table] == 8 || bits[table] == 4,
                  Invalid("bits must be 8 or 4, not ", bits[table], "."));
      OP_REQUIRES(context, widths[table] >= 1 && widths[table] <= cpu::kMaxKeyLimit,
                  Invalid("width must be from 1 to ", cpu::kMaxKeyLimit, ", not ", widths[table]));
      layouts_.push_back({static_cast<int>(bits[table]), widths[table]});
    }
  }

 private:
  tf::DataType StoredType() const override { return tf::DT_INT8; }

  absl::Status RunTable(const Call& call, const LookupInputs& inputs) const override {
    const RowLayout layout = layouts_[call.table];
    const tf::TensorShape& row = inputs.table_shape.row_shape;
    if (row != tf::TensorShape({layout.RowBytes()})) {
      return Invalid("A row of ", layout.width, " codes of ", layout.bits, " bits takes ",
                     layout.RowBytes(), " bytes, but the table's rows have shape ",
                     row.DebugString(), ".");
    }
    tf::TensorShape shape = inputs.output_shape;
    shape.RemoveLastDims(1);
    TF_RETURN_IF_ERROR(shape.AddDimWithStatus(layout.width));
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(call.context, call.Index(kOutput), shape));
    const bool valid = cpu::QuantizedForward(inputs.As<int8_t>(), layout,
                                             MatrixOf<float>(*output, layout.width), call.threads);
    return valid ? absl::OkStatus() : inputs.BadIdError();
  }

  std::vector<RowLayout> layouts_;
};

REGISTER_KERNEL_BUILDER(Name("QuantizedEmbeddingBag").Device(tf::DEVICE_CPU), QuantizedBagOp);
REGISTER_KERNEL_BUILDER(Name("ResourceQuantizedEmbeddingBag").Device(tf::DEVICE_CPU),
                        QuantizedBagOp);

}  // namespace
}  // namespace tf_embeddingbag
