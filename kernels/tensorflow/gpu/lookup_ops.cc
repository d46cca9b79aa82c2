// EmbeddingBag, its gradient and its quantized form, for tensors and for variables.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/lookup/backward.h"
#include "kernels/cuda/lookup/forward.h"
#include "kernels/tensorflow/gpu/batch.h"
#include "kernels/tensorflow/gpu/gpu_op.h"
#include "kernels/tensorflow/readers/gradient_reader.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/quantized_reader.h"
#include "kernels/tensorflow/readers/tables.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag::gpu {
namespace {

class LookupOp : public GpuOp {
 public:
  explicit LookupOp(tf::OpKernelConstruction* context) : GpuOp(context), reader_(context) {}

 protected:
  tf::DataType dtype() const { return output_type(at::EmbeddingBag::kOutput); }
  const LookupReader& reader() const { return reader_; }

  // Opens the tables, and calls visit(call, inputs) for each.
  template <typename Visit>
  absl::Status ReadTables(tf::OpKernelContext* context, tf::DataType stored, Tables& tables,
                          const Visit& visit) const {
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, reader_.tables(), stored));
    return reader_.ForEachTable(context, [&](const Call& call) -> absl::Status {
      TF_ASSIGN_OR_RETURN(const auto inputs, reader_.Read(call, tables[call.table]));
      return visit(call, inputs);
    });
  }

 private:
  LookupReader reader_;
};

class EmbeddingBagOp final : public LookupOp {
 public:
  using LookupOp::LookupOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return VisitElementType(
        dtype(), [&](auto element) { return RunAs<decltype(element)>(context, device); });
  }

  template <typename T>
  absl::Status RunAs(tf::OpKernelContext* context, Device& device) const {
    Tables tables;
    Batch<T> batch;
    std::vector<Pooled<T>> outputs;
    const auto add = [&](const Call& call, const LookupInputs& inputs) -> absl::Status {
      TF_ASSIGN_OR_RETURN(outputs.emplace_back(), AllocatePooled<T>(call, inputs));
      batch.Add(inputs);
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(ReadTables(context, dtype(), tables, add));
    return batch.Explain(cuda::Forward<T>::Run(batch.lookups(), outputs, device), reader(), device);
  }
};

class QuantizedBagOp final : public LookupOp {
 public:
  explicit QuantizedBagOp(tf::OpKernelConstruction* context)
      : LookupOp(context), quantized_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    Tables tables;
    Batch<int8_t> batch;
    std::vector<Pooled<float>> outputs;
    const auto add = [&](const Call& call, const LookupInputs& inputs) -> absl::Status {
      TF_ASSIGN_OR_RETURN(outputs.emplace_back().output, quantized_.Allocate(call, inputs));
      batch.Add(inputs, quantized_.layout(call));
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(ReadTables(context, tf::DT_INT8, tables, add));
    const auto fault = cuda::Forward<int8_t>::Run(batch.lookups(), outputs, device);
    return batch.Explain(fault, reader(), device);
  }

  QuantizedReader quantized_;
};

class EmbeddingBagGradOp final : public LookupOp {
 public:
  explicit EmbeddingBagGradOp(tf::OpKernelConstruction* context)
      : LookupOp(context), gradient_(context) {}

 private:
  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return VisitElementType(
        dtype(), [&](auto element) { return RunAs<decltype(element)>(context, device); });
  }

  template <typename T>
  absl::Status RunAs(tf::OpKernelContext* context, Device& device) const {
    Tables tables;
    Batch<T> batch;
    std::vector<Upstream<T>> upstreams;
    std::vector<Gradients<T>> gradients;
    const auto add = [&](const Call& call, const LookupInputs& inputs) -> absl::Status {
      TF_ASSIGN_OR_RETURN(upstreams.emplace_back(), GradientReader::ReadUpstream<T>(call, inputs));
      TF_ASSIGN_OR_RETURN(gradients.emplace_back(), gradient_.Allocate<T>(call, inputs));
      batch.Add(inputs);
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(ReadTables(context, dtype(), tables, add));
    const auto fault = cuda::Backward<T>::Run(batch.lookups(), upstreams, gradients, device);
    return batch.Explain(fault, reader(), device);
  }

  GradientReader gradient_;
};

#define EB_REGISTER_LOOKUP(name, Class)                         \
  EB_REGISTER_GPU_KERNEL(name, Class, .HostMemory("max_norm")); \
  EB_REGISTER_GPU_KERNEL("Resource" name, Class, .HostMemory("max_norm").HostMemory("params"))

EB_REGISTER_LOOKUP("EmbeddingBag", EmbeddingBagOp);
EB_REGISTER_LOOKUP("EmbeddingBagGrad", EmbeddingBagGradOp);
EB_REGISTER_LOOKUP("QuantizedEmbeddingBag", QuantizedBagOp);

}  // namespace
}  // namespace tf_embeddingbag::gpu
