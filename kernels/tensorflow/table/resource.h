// A shard of a dynamic table as a TensorFlow resource, and how ops open it.

#ifndef KERNELS_TENSORFLOW_TABLE_RESOURCE_H_
#define KERNELS_TENSORFLOW_TABLE_RESOURCE_H_

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_base.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/platform/mutex.h"
#include "tensorflow/core/platform/refcount.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// Of every op on one table.
inline constexpr int kTableInput = 0;

struct DynamicResource : tf::ResourceBase {
  DynamicResource(tf::DataType dtype, const dynamic::Options& options)
      : dtype(dtype), table(options) {}

  std::string DebugString() const override { return "DynamicTable"; }

  // Finds the table of an input. Unless `dtype` is DT_INVALID, the table must hold it.
  static absl::StatusOr<tf::core::RefCountPtr<DynamicResource>> Find(tf::OpKernelContext* context,
                                                                     int input, tf::DataType dtype);

  const tf::DataType dtype;
  // As in a variable. Unlike std::shared_mutex, it does not let readers starve a writer.
  std::remove_pointer_t<decltype(std::declval<tf::Var>().mu())> mutex;
  dynamic::Table table;

  // A load that goes part by part. It has a lock of its own, so that lookups carry on meanwhile.
  struct Staged {
    dynamic::Contents contents;
    int parts = 0;
  };
  std::mutex staging_mutex;
  std::optional<Staged> staged;
};

// Each calls use(table), which returns a status, under the lock that it needs.
template <typename Use>
absl::Status ReadTable(tf::OpKernelContext* context, int input, tf::DataType dtype,
                       const Use& use) {
  TF_ASSIGN_OR_RETURN(const auto resource, DynamicResource::Find(context, input, dtype));
  const tf::tf_shared_lock lock(resource->mutex);
  return use(std::as_const(resource->table));
}

template <typename Use>
absl::Status WriteTable(tf::OpKernelContext* context, tf::DataType dtype, const Use& use) {
  TF_ASSIGN_OR_RETURN(const auto resource, DynamicResource::Find(context, kTableInput, dtype));
  const tf::mutex_lock lock(resource->mutex);
  return use(resource->table);
}

// All elements of an int64 tensor.
absl::StatusOr<dynamic::Keys> ReadKeys(const tf::Tensor& keys);

// The shape of a row for each key.
absl::StatusOr<tf::TensorShape> RowsShape(const tf::Tensor& keys, const dynamic::Table& table);

absl::Status CheckAnchor(const tf::Tensor& anchor, const dynamic::Table& table);

// Gives an empty string its bytes, or throws std::bad_alloc.
char* AllocateString(size_t size, tf::tstring& string);

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_TABLE_RESOURCE_H_
