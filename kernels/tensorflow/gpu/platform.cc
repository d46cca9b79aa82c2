#define EIGEN_USE_GPU

#include "kernels/tensorflow/gpu/platform.h"

#include "tensorflow/core/framework/op_kernel.h"

namespace tf_embeddingbag::gpu {

const char* const kDeviceType = "GPU";
const int kPriority = 0;

void* StreamOf(tensorflow::OpKernelContext* context) {
  return context->eigen_device<Eigen::GpuDevice>().stream();
}

}  // namespace tf_embeddingbag::gpu
