// Checks the tensors of one lookup, and words what is wrong with them.

#ifndef KERNELS_LOOKUP_INPUTS_H_
#define KERNELS_LOOKUP_INPUTS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.h"

namespace tf_embeddingbag {

namespace tf = tensorflow;

absl::StatusOr<Combiner> ParseCombiner(absl::string_view name);

// Refuses more than kMaxCount of `what`.
absl::Status CheckCount(int64_t count, absl::string_view what);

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

// The inputs of one table's lookup, checked but for the values of the ids.
struct LookupInputs {
  // `row_splits` is null for dense ids, whose last axis is pooled. `weights` may be null too.
  static absl::StatusOr<LookupInputs> Check(const tf::Tensor& table, const tf::Tensor& indices,
                                            const tf::Tensor* row_splits, const tf::Tensor* weights,
                                            const Pooling& pooling);

  template <typename T>
  Lookup<T> As() const {
    const auto* weight_data = static_cast<const Accumulator<T>*>(weights);
    return {{static_cast<const T*>(table), table_shape.rows, table_shape.width},
            {splits, ids, weight_data},
            pooling};
  }

  absl::Status CheckLikeOutput(absl::string_view name, const tf::Tensor& tensor) const;

  // The error for the first bad id. There must be one.
  absl::Status BadIdError() const;

  const void* table = nullptr;
  TableShape table_shape;
  Splits splits;
  Ids ids;
  tf::TensorShape ids_shape;
  bool ragged = false;
  bool weighted = false;
  const void* weights = nullptr;
  Pooling pooling;
  tf::TensorShape output_shape;
};

// "indices[where] = id is outside the table's rows [0, rows)."
std::string DescribeBadId(absl::string_view where, int64_t id, int64_t rows);

}  // namespace tf_embeddingbag

#endif  // KERNELS_LOOKUP_INPUTS_H_
