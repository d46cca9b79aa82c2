#include "kernels/cuda/runtime/cublas.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <string>

#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {
namespace {

template <typename Function>
void Find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) throw DeviceError(std::string("cuBLAS lacks ") + name + ".");
}

}  // namespace

const Cublas& Cublas::Load() {
  static const Cublas cublas = [] {
    // A framework that uses the GPU has loaded it already, and then its name is enough.
    const std::string name = "libcublas.so." + std::to_string(CUDART_VERSION / 1000);
    void* library = dlopen(name.c_str(), RTLD_NOW);
    if (!library) {
      throw DeviceError("A routed matmul on a GPU needs " + name +
                        ", which `pip install 'tensorflow[and-cuda]'` provides: " + dlerror());
    }
    Cublas found = {};
    Find(library, "cublasCreate_v2", found.create);
    Find(library, "cublasSetMathMode", found.set_math_mode);
    Find(library, "cublasSetStream_v2", found.set_stream);
    Find(library, "cublasSetWorkspace_v2", found.set_workspace);
    Find(library, "cublasGemmEx_64", found.gemm);
    Find(library, "cublasGetStatusString", found.describe);
    return found;
  }();
  return cublas;
}

}  // namespace tf_embeddingbag::cuda
