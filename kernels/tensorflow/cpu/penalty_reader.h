// Reads the inputs that say how a penalty's gradient is made.

#ifndef KERNELS_TENSORFLOW_CPU_PENALTY_READER_H_
#define KERNELS_TENSORFLOW_CPU_PENALTY_READER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/cpu/update/merge.h"
#include "kernels/cpu/update/penalty.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "ops/attributes.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

template <typename V>
absl::StatusOr<Matrix<const V>> ReadPenalizedTable(const tf::Tensor& table) {
  if (table.dims() != 2) {
    return Invalid("A penalized table must be a matrix, but has shape ",
                   table.shape().DebugString(), ".");
  }
  TF_ASSIGN_OR_RETURN(const auto shape, TableShape::Of(table));
  return Matrix<const V>{DataOf<const V>(table), shape.rows, shape.width};
}

template <typename V>
absl::StatusOr<cpu::Penalty<V>> ReadPenalty(const tf::Tensor& table, const tf::Tensor& rows,
                                            const tf::Tensor& slopes) {
  TF_ASSIGN_OR_RETURN(const auto matrix, ReadPenalizedTable<V>(table));
  const auto* ids = DataOf<const int64_t>(rows);
  const int64_t count = rows.NumElements();
  if (rows.dims() != 1 || !cpu::IsMerged(Ids(ids), count) ||
      (count > 0 && (ids[0] < 0 || ids[count - 1] >= matrix.rows))) {
    return Invalid("The penalized rows must be a vector of the table's that ascends.");
  }
  if (slopes.shape() != tf::TensorShape({2})) return Invalid("A penalty must have two slopes.");
  return cpu::Penalty<V>{matrix, ids, count, {slopes.vec<V>()(0), slopes.vec<V>()(1)}};
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_CPU_PENALTY_READER_H_
