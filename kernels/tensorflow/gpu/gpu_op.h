// The base of the GPU's OpKernels.
//
// A tensor's elements are on the device, unless its kernel is registered with HostMemory for it.
// The kernels find out only that an input is wrong. It is then copied to the host, for the CPU's
// checks to word the error.

#ifndef KERNELS_TENSORFLOW_GPU_GPU_OP_H_
#define KERNELS_TENSORFLOW_GPU_GPU_OP_H_

#include <cstdint>
#include <new>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/types.h"
#include "kernels/tensorflow/gpu/platform.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_embeddingbag::gpu {

// TensorFlow's stream and allocator. An op may free scratch that its queued kernels still use:
// whatever gets that memory next is queued behind them.
class Device final : public cuda::Device {
 public:
  explicit Device(tf::OpKernelContext* context) : context_(context) {}

  void* stream() const override { return StreamOf(context_); }

  tf::Tensor OnHost(const tf::Tensor& tensor) {
    tf::Tensor copy(tf::cpu_allocator(), tensor.dtype(), tensor.shape());
    if (!copy.IsInitialized()) throw std::bad_alloc();
    CopyToHost(tensor.data(), static_cast<int64_t>(tensor.TotalBytes()), copy.data());
    return copy;
  }

 private:
  void* Allocate(int64_t bytes) override {
    tf::Tensor& scratch = scratch_.emplace_back();
    if (!context_->allocate_temp(tf::DT_INT8, {bytes}, &scratch).ok()) throw std::bad_alloc();
    return scratch.data();
  }

  tf::OpKernelContext* context_;
  std::vector<tf::Tensor> scratch_;
};

class GpuOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  // These ops wait for the stream, so the executor should not queue others behind them on a thread.
  bool IsExpensive() final { return true; }

  void Compute(tf::OpKernelContext* context) final {
    try {
      Device device(context);
      OP_REQUIRES_OK(context, Run(context, device));
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError("Out of GPU memory."));
    } catch (const cuda::DeviceError& error) {
      context->SetStatus(absl::InternalError(error.what()));
    }
  }

 private:
  virtual absl::Status Run(tf::OpKernelContext* context, Device& device) const = 0;
};

template <typename Visit>
absl::Status VisitElementType(tf::DataType dtype, const Visit& visit) {
  return VisitAs<cuda::Float16, cuda::BFloat16>(dtype, visit);
}

}  // namespace tf_embeddingbag::gpu

// As in EB_REGISTER_GPU_KERNEL("Name", Class, .HostMemory("input")).
// NOLINTBEGIN(bugprone-macro-parentheses): the last argument continues a chain of calls.
#define EB_REGISTER_GPU_KERNEL(name, Class, host_memory) \
  REGISTER_KERNEL_BUILDER(Name(name).Device(kDeviceType).Priority(kPriority) host_memory, Class)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // KERNELS_TENSORFLOW_GPU_GPU_OP_H_
