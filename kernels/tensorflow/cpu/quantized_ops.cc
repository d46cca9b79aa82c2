// QuantizedEmbeddingBag, for tensors and for variables.

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/cpu/lookup/quantized_forward.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/cpu/lookup_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/quantized_reader.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class QuantizedBagOp final : public LookupOp {
 public:
  explicit QuantizedBagOp(tf::OpKernelConstruction* context)
      : LookupOp(context), quantized_(context) {}

 private:
  tf::DataType StoredType() const override { return tf::DT_INT8; }

  absl::Status RunTable(const Call& call, const LookupInputs& inputs,
                        const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto output, quantized_.Allocate(call, inputs));
    const bool valid =
        cpu::QuantizedForward(inputs.As<int8_t>(), quantized_.layout(call), output, threads);
    return valid ? absl::OkStatus() : inputs.CheckIds();
  }

  QuantizedReader quantized_;
};

REGISTER_KERNEL_BUILDER(Name("QuantizedEmbeddingBag").Device(tf::DEVICE_CPU), QuantizedBagOp);
REGISTER_KERNEL_BUILDER(Name("ResourceQuantizedEmbeddingBag").Device(tf::DEVICE_CPU),
                        QuantizedBagOp);

}  // namespace
}  // namespace tf_embeddingbag
