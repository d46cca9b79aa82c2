// Views of tensors. They hold pointers and read nothing, so the tensors may be on any device.

#ifndef KERNELS_TENSORFLOW_READERS_TENSORS_H_
#define KERNELS_TENSORFLOW_READERS_TENSORS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/views.h"
#include "tensorflow/core/framework/tensor.h"

namespace tf_embeddingbag {

namespace tf = tensorflow;

// Null for an empty tensor.
template <typename T>
T* DataOf(const tf::Tensor& tensor) {
  return tensor.NumElements() > 0 ? static_cast<T*>(tensor.data()) : nullptr;
}

template <typename T>
Matrix<T> MatrixOf(const tf::Tensor& tensor, int64_t width) {
  return {DataOf<T>(tensor), width > 0 ? tensor.NumElements() / width : 0, width};
}

// A row for each position along the first axis.
template <typename T>
Matrix<T> RowsOf(const tf::Tensor& tensor) {
  const int64_t rows = tensor.dim_size(0);
  return {DataOf<T>(tensor), rows, rows > 0 ? tensor.NumElements() / rows : 0};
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
// Each device has 16-bit types of its own.
template <typename Float16, typename BFloat16, typename Visit>
absl::Status VisitAs(tf::DataType dtype, const Visit& visit) {
  if (dtype == tf::DT_HALF) return visit(Float16{});
  if (dtype == tf::DT_BFLOAT16) return visit(BFloat16{});
  if (dtype == tf::DT_DOUBLE) return visit(double{});
  return visit(float{});
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_TENSORS_H_
