// The arguments of a routed matmul, and of its backward pass.

#ifndef KERNELS_CORE_ROUTED_H_
#define KERNELS_CORE_ROUTED_H_

#include "kernels/core/views.h"

namespace tf_embeddingbag {

template <typename T>
struct RoutedOperands {
  Ids routes;               // One for each row of x. They have not been checked.
  Matrix<const T> x;        // [rows, in]
  Matrix<const T> weights;  // A row for each route, which is a whole matrix [in, out].
};

template <typename T>
struct RoutedProduct : RoutedOperands<T> {
  Matrix<const T> bias;  // It may have no data.
  Matrix<T> output;
};

// A gradient has the shape of its operand, and no data if it is empty or not wanted.
template <typename T>
struct RoutedGradients : RoutedOperands<T> {
  Matrix<const T> upstream;
  Matrix<T> x_gradient;
  Matrix<T> weights_gradient;
  Matrix<T> bias_gradient;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_ROUTED_H_
