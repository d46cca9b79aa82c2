// Checks the tensors of one lookup, and words what is wrong with them.

#ifndef KERNELS_TENSORFLOW_READERS_LOOKUP_INPUTS_H_
#define KERNELS_TENSORFLOW_READERS_LOOKUP_INPUTS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.h"

namespace tf_embeddingbag {

absl::StatusOr<Combiner> ParseCombiner(absl::string_view name);

// Refuses more than kMaxCount of `what`.
absl::Status CheckCount(int64_t count, absl::string_view what);

absl::Status CheckShape(const tf::Tensor& tensor, const tf::TensorShape& expected,
                        absl::string_view requirement);

absl::StatusOr<double> ReadMaxNorm(const tf::Tensor& max_norm);

// The shape of a table. Any axes after the first make up a row.
struct TableShape {
  static absl::StatusOr<TableShape> Of(const tf::Tensor& table);

  // The `outer` axes, followed by those of a row.
  absl::StatusOr<tf::TensorShape> RowsFor(tf::TensorShape outer) const;

  int64_t rows = 0;
  int64_t width = 1;
  tf::TensorShape row_shape;
};

// Weights must have the shape of the ids, and the type in which the table is added up.
absl::Status CheckWeights(const tf::Tensor& weights, const tf::Tensor& indices,
                          tf::DataType table_dtype);

// The inputs of one table's lookup. It points to the tensors of the ids.
struct LookupInputs {
  // Checks shapes and types, and reads no element. `row_splits` is null for dense ids, whose last
  // axis is pooled. `weights` may be null too.
  static absl::StatusOr<LookupInputs> Of(const tf::Tensor& table, const tf::Tensor& indices,
                                         const tf::Tensor* row_splits, const tf::Tensor* weights,
                                         const Pooling& pooling);

  Splits splits() const;

  template <typename T>
  Lookup<T> As() const {
    return {{static_cast<const T*>(table), table_shape.rows, table_shape.width},
            {splits(), IdsOf(*indices), weights ? DataOf<const Accumulator<T>>(*weights) : nullptr},
            pooling};
  }

  absl::Status CheckLikeOutput(absl::string_view name, const tf::Tensor& tensor) const;

  // About the bytes that it moves, for cpu::RunBalanced.
  double Cost(int64_t element_bytes) const;

  // These two read elements, which must be on the host. Kernels notice a bad id by themselves, so
  // the second is only needed to word the error.
  absl::Status CheckSplits() const;
  absl::Status CheckIds() const;

  const void* table = nullptr;
  TableShape table_shape;
  const tf::Tensor* indices = nullptr;
  const tf::Tensor* row_splits = nullptr;
  const tf::Tensor* weights = nullptr;
  int64_t bags = 0;
  Pooling pooling;
  tf::TensorShape output_shape;
};

// The coordinates of an element of a tensor, as "1, 2".
std::string DescribePosition(int64_t position, const tf::TensorShape& shape);

// "indices[where] = id is outside the table's rows [0, rows)."
std::string DescribeBadId(absl::string_view where, int64_t id, int64_t rows);

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_LOOKUP_INPUTS_H_
