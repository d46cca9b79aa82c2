// Has the GPU's OpKernels take the place of the CPU's, so that the ordinary tests run through them.

#include <atomic>

#include "kernels/tensorflow/gpu/platform.h"

namespace tf_embeddingbag::gpu {

namespace {

std::atomic<int> stream_uses = 0;

}  // namespace

const char* const kDeviceType = "CPU";
const int kPriority = 1;

void* StreamOf(tensorflow::OpKernelContext* /*context*/) {
  ++stream_uses;
  return nullptr;
}

extern "C" __attribute__((visibility("default"))) int EbSimulatedStreamUses() {
  return stream_uses;
}

}  // namespace tf_embeddingbag::gpu
