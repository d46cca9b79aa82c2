#include "kernels/cuda/runtime/multiplier.h"

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace tf_embeddingbag::cuda {
namespace {

// What cuBLAS recommends for the newest GPUs.
constexpr int64_t kWorkspaceBytes = 32 << 20;
constexpr uintptr_t kWorkspaceAlignment = 256;

struct SharedHandle {
  std::mutex mutex;
  void* handle = nullptr;
};

// Making a handle takes milliseconds, so each GPU keeps one until the process ends.
SharedHandle& HandleOfCurrentGpu() {
  static std::mutex mutex;
  static auto* const handles = new std::map<int, SharedHandle>;
  int gpu = 0;
  CheckCuda(cudaGetDevice(&gpu));
  const std::lock_guard lock(mutex);
  return (*handles)[gpu];
}

}  // namespace

Multiplier::Multiplier(Device& device) : cublas_(Cublas::Load()) {
  SharedHandle& shared = HandleOfCurrentGpu();
  lock_ = std::unique_lock(shared.mutex);
  if (!shared.handle) Check(cublas_.create(&shared.handle));
  handle_ = shared.handle;
  Check(cublas_.set_math_mode(handle_, Cublas::kNoReducedPrecision));
  // Setting the stream resets the workspace, so it comes first.
  Check(cublas_.set_stream(handle_, device.stream()));
  auto* workspace = device.Scratch<char>(kWorkspaceBytes + kWorkspaceAlignment);
  workspace += -reinterpret_cast<uintptr_t>(workspace) % kWorkspaceAlignment;
  Check(cublas_.set_workspace(handle_, workspace, kWorkspaceBytes));
}

void Multiplier::Check(int status) const {
  if (status != 0)
    throw DeviceError(std::string("cuBLAS failed: ") + cublas_.describe(status) + ".");
}

}  // namespace tf_embeddingbag::cuda
