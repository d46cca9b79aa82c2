// Reads what QuantizedEmbeddingBag has beyond a lookup, and allocates its outputs.

#ifndef KERNELS_TENSORFLOW_READERS_QUANTIZED_READER_H_
#define KERNELS_TENSORFLOW_READERS_QUANTIZED_READER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/quantized.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

inline absl::Status CheckLayoutVersion(tf::OpKernelConstruction* context) {
  int version = 0;
  TF_RETURN_IF_ERROR(context->GetAttr("layout_version", &version));
  if (version == RowLayout::kVersion) return absl::OkStatus();
  return Invalid("The rows have layout version ", version, ", but this release reads only ",
                 RowLayout::kVersion, ".");
}

class QuantizedReader {
 public:
  explicit QuantizedReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, CheckLayoutVersion(context));
    OP_REQUIRES_VALUE(const auto bits, context, PerTable<int64_t>(context, "bits", 0));
    OP_REQUIRES_VALUE(const auto widths, context, PerTable<int64_t>(context, "width", 0));
    for (size_t table = 0; table < bits.size(); ++table) {
      OP_REQUIRES(context, bits[table] == 8 || bits[table] == 4,
                  Invalid("bits must be 8 or 4, not ", bits[table], "."));
      OP_REQUIRES(context, widths[table] >= 1 && widths[table] <= kMaxRows,
                  Invalid("width must be from 1 to ", kMaxRows, ", not ", widths[table]));
      layouts_.push_back({static_cast<int>(bits[table]), widths[table]});
    }
  }

  RowLayout layout(const Call& call) const { return layouts_[call.table]; }

  // Checks that the table has its layout.
  absl::StatusOr<Matrix<float>> Allocate(const Call& call, const LookupInputs& inputs) const {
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
    TF_ASSIGN_OR_RETURN(auto* output,
                        AllocateOutput(call.context, call.Index(at::EmbeddingBag::kOutput), shape));
    return MatrixOf<float>(*output, layout.width);
  }

 private:
  std::vector<RowLayout> layouts_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_QUANTIZED_READER_H_
