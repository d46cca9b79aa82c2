// Attributes that hold a value for each table, for shape functions and kernels alike.

#ifndef OPS_ATTRIBUTES_H_
#define OPS_ATTRIBUTES_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "tensorflow/core/platform/errors.h"

namespace tf_embeddingbag {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Reads a list of N values. An empty list stands for N times `fallback`.
template <typename Value, typename Context>
absl::StatusOr<std::vector<Value>> PerTable(Context* context, absl::string_view name,
                                            const Value& fallback) {
  int tables = 0;
  std::vector<Value> values;
  TF_RETURN_IF_ERROR(context->GetAttr("N", &tables));
  TF_RETURN_IF_ERROR(context->GetAttr(name, &values));
  if (values.empty()) values.assign(tables, fallback);
  if (static_cast<int>(values.size()) != tables) {
    return Invalid(name, " must be empty or hold a value for each of the ", tables,
                   " tables, but holds ", values.size(), ".");
  }
  return values;
}

}  // namespace tf_embeddingbag

#endif  // OPS_ATTRIBUTES_H_
