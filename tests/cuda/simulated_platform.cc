// Has the GPU's OpKernels take the place of the CPU's, so that the ordinary tests run through them.

#include "kernels/gpu/platform.h"

namespace tf_embeddingbag::gpu {

const char* const kDeviceType = "CPU";
const int kPriority = 1;

void* StreamOf(tensorflow::OpKernelContext* /*context*/) { return nullptr; }

}  // namespace tf_embeddingbag::gpu
