// Reads the lookups from which a fused update works out its gradients.

#ifndef KERNELS_TENSORFLOW_READERS_USE_READER_H_
#define KERNELS_TENSORFLOW_READERS_USE_READER_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/gradients.h"
#include "kernels/core/pooling.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// All uses of one table.
template <typename V>
struct UsesOfTable {
  // Checks all but the elements of the ids and of their splits.
  absl::Status Add(const LookupInputs& lookup, const tf::Tensor& upstream) {
    if (lookup.pooling.combiner == Combiner::kMax) return Invalid("combiner cannot be 'max' here.");
    TF_RETURN_IF_ERROR(lookup.CheckLikeOutput("grad", upstream));
    TF_RETURN_IF_ERROR(CheckCount(ids += lookup.indices->NumElements(), "ids of one table"));
    TF_RETURN_IF_ERROR(CheckCount(bags += lookup.bags, "bags of one table"));
    const int64_t width = lookup.table_shape.width;
    uses.push_back({lookup.As<V>().bags, lookup.pooling, MatrixOf<const V>(upstream, width)});
    inputs.push_back(lookup);
    cost += lookup.Cost(sizeof(V));
    return absl::OkStatus();
  }

  // These two read elements, which must be on the host.
  absl::Status CheckSplits() const {
    for (const LookupInputs& lookup : inputs) TF_RETURN_IF_ERROR(lookup.CheckSplits());
    return absl::OkStatus();
  }
  absl::Status CheckIds() const {
    for (const LookupInputs& lookup : inputs) TF_RETURN_IF_ERROR(lookup.CheckIds());
    return absl::OkStatus();
  }

  std::vector<LookupInputs> inputs;
  std::vector<Use<V>> uses;
  int64_t ids = 0;
  int64_t bags = 0;
  double cost = 0;
};

class UseReader : public LookupReader {
 public:
  explicit UseReader(tf::OpKernelConstruction* context) : LookupReader(context) {
    std::vector<int64_t> counts;
    if (!context->HasAttr("uses")) {
      counts.assign(tables(), 1);
    } else {
      int expected = 0;
      OP_REQUIRES_OK(context, context->GetAttr("uses", &counts));
      OP_REQUIRES_OK(context, context->GetAttr("num_tables", &expected));
      const auto fits = [&](int64_t count) { return count >= 1 && count <= tables(); };
      OP_REQUIRES(context,
                  static_cast<int>(counts.size()) == expected &&
                      std::all_of(counts.begin(), counts.end(), fits) &&
                      std::accumulate(counts.begin(), counts.end(), int64_t{0}) == tables(),
                  Invalid("uses must share the ", tables(), " lookups among ", expected,
                          " tables, with at least one for each."));
    }
    first_use_.push_back(0);
    for (const int64_t count : counts) first_use_.push_back(first_use_.back() + count);
  }

  // The lists of ids begin at the input `first_ids`. Of `rows`, only the shape and type are read.
  template <typename V>
  absl::StatusOr<UsesOfTable<V>> ReadUses(tf::OpKernelContext* context, int first_ids, int table,
                                          const tf::Tensor& rows) const {
    using Op = at::ResourceEmbeddingBagUpdate;
    UsesOfTable<V> found;
    for (int use = first_use_[table]; use < first_use_[table + 1]; ++use) {
      // From the ids on, the lists are those of a lookup.
      const Call call{context, use, tables(), first_ids - at::EmbeddingBag::kIndices * tables()};
      TF_ASSIGN_OR_RETURN(const auto lookup, ReadUnclipped(call, rows));
      const int grad = at::EmbeddingBag::kIndices + Op::kGrad - Op::kIndices;
      TF_RETURN_IF_ERROR(found.Add(lookup, call.Input(grad)));
    }
    return found;
  }

 private:
  std::vector<int> first_use_;  // Of each table, and then the number of all.
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_USE_READER_H_
