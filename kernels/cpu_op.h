// What every CPU OpKernel needs from TensorFlow: threads, outputs, and views of tensors.

#ifndef KERNELS_CPU_OP_H_
#define KERNELS_CPU_OP_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/views.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/types.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.h"

namespace tf_embeddingbag {

namespace tf = tensorflow;

// An OpKernel that runs on the intra-op pool, and for which running out of scratch is an error.
class CpuOp : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) final;

 private:
  virtual absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const = 0;
};

absl::StatusOr<tf::Tensor*> AllocateOutput(tf::OpKernelContext* context, int index,
                                           const tf::TensorShape& shape);

// Allocates an output of `shape`, or an empty one where it is not wanted.
inline absl::StatusOr<tf::Tensor*> AllocateOutputIf(bool wanted, tf::OpKernelContext* context,
                                                    int index, const tf::TensorShape& shape) {
  return AllocateOutput(context, index, wanted ? shape : tf::TensorShape({0}));
}

// Null for an empty tensor.
template <typename T>
T* DataOf(const tf::Tensor& tensor) {
  return tensor.NumElements() > 0 ? static_cast<T*>(tensor.data()) : nullptr;
}

template <typename T>
Matrix<T> MatrixOf(const tf::Tensor& tensor, int64_t width) {
  return {DataOf<T>(tensor), width > 0 ? tensor.NumElements() / width : 0, width};
}

inline Ids IdsOf(const tf::Tensor& tensor) {
  return tensor.dtype() == tf::DT_INT32 ? Ids(DataOf<const int32_t>(tensor))
                                        : Ids(DataOf<const int64_t>(tensor));
}

// Accumulator<T>, for a table of `dtype`.
inline tf::DataType AccumulatorType(tf::DataType dtype) {
  return dtype == tf::DT_DOUBLE ? tf::DT_DOUBLE : tf::DT_FLOAT;
}

// Calls visit(T{}) with the element type T of `dtype`, which the op's definition has restricted.
template <typename Visit>
absl::Status VisitElementType(tf::DataType dtype, const Visit& visit) {
  if (dtype == tf::DT_HALF) return visit(cpu::Float16{});
  if (dtype == tf::DT_BFLOAT16) return visit(cpu::BFloat16{});
  if (dtype == tf::DT_DOUBLE) return visit(double{});
  return visit(float{});
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_CPU_OP_H_
