// Allocates an op's outputs on its device.

#ifndef KERNELS_TENSORFLOW_READERS_OUTPUTS_H_
#define KERNELS_TENSORFLOW_READERS_OUTPUTS_H_

#include "absl/status/statusor.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_embeddingbag {

inline bool RunsOnHost(tf::OpKernelContext* context) {
  return context->device()->tensorflow_accelerator_device_info() == nullptr;
}

absl::StatusOr<tf::Tensor*> AllocateOutput(tf::OpKernelContext* context, int index,
                                           const tf::TensorShape& shape);

// Allocates an output of `shape`, or an empty one where it is not wanted.
inline absl::StatusOr<tf::Tensor*> AllocateOutputIf(bool wanted, tf::OpKernelContext* context,
                                                    int index, const tf::TensorShape& shape) {
  return AllocateOutput(context, index, wanted ? shape : tf::TensorShape({0}));
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_OUTPUTS_H_
