// Reads the ops that pool bags from N tables. ops/embedding_bag_ops.cc describes their inputs.

#ifndef KERNELS_TENSORFLOW_READERS_LOOKUP_READER_H_
#define KERNELS_TENSORFLOW_READERS_LOOKUP_READER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/pooling.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/outputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// One table's share of a call, whose every input and output is a list with a tensor for each table.
struct Call {
  tf::OpKernelContext* context;
  int table;
  int tables;
  int first_input = 0;  // Where the lists begin.

  int Index(int list) const { return list * tables + table; }
  const tf::Tensor& Input(int list) const { return context->input(first_input + Index(list)); }
};

class LookupReader {
 public:
  explicit LookupReader(tf::OpKernelConstruction* context) {
    OP_REQUIRES_OK(context, ReadAttributes(context));
  }

  int tables() const { return static_cast<int>(poolings_.size()); }

  // Checks all but the elements of the ids and of their splits.
  absl::StatusOr<LookupInputs> Read(const Call& call, const tf::Tensor& table) const {
    TF_ASSIGN_OR_RETURN(const double max_norm, ReadMaxNorm(call.Input(at::EmbeddingBag::kMaxNorm)));
    TF_ASSIGN_OR_RETURN(auto inputs, ReadUnclipped(call, table));
    inputs.pooling.max_norm = max_norm;
    return inputs;
  }

  // Likewise, for an op without max_norm.
  absl::StatusOr<LookupInputs> ReadUnclipped(const Call& call, const tf::Tensor& table) const {
    return LookupInputs::Of(
        table, call.Input(at::EmbeddingBag::kIndices),
        ragged_[call.table] ? &call.Input(at::EmbeddingBag::kRowSplits) : nullptr,
        weighted_[call.table] ? &call.Input(at::EmbeddingBag::kWeights) : nullptr,
        poolings_[call.table]);
  }

  // Calls run(call) for each table, and says in an error which table it is about.
  template <typename RunTable>
  absl::Status ForEachTable(tf::OpKernelContext* context, const RunTable& run) const {
    for (Call call{context, 0, tables()}; call.table < call.tables; ++call.table) {
      TF_RETURN_IF_ERROR(Blame(call.table, run(call)));
    }
    return absl::OkStatus();
  }

  absl::Status Blame(int table, const absl::Status& status) const {
    if (status.ok() || (labels_[table].empty() && tables() == 1)) return status;
    const auto label = labels_[table].empty() ? absl::StrCat("Table ", table) : labels_[table];
    return {status.code(), absl::StrCat(label, ": ", status.message())};
  }

 private:
  absl::Status ReadAttributes(tf::OpKernelConstruction* context) {
    TF_ASSIGN_OR_RETURN(ragged_, PerTable(context, "ragged", false));
    TF_ASSIGN_OR_RETURN(weighted_, PerTable(context, "weighted", false));
    TF_ASSIGN_OR_RETURN(const auto combiners, PerTable<std::string>(context, "combiner", "sum"));
    TF_ASSIGN_OR_RETURN(const auto padded, PerTable(context, "padded", false));
    TF_ASSIGN_OR_RETURN(const auto padding, PerTable<int64_t>(context, "padding_index", 0));
    TF_ASSIGN_OR_RETURN(const auto skips, PerTable(context, "skip_out_of_range", false));
    for (size_t table = 0; table < combiners.size(); ++table) {
      TF_ASSIGN_OR_RETURN(const Combiner combiner, ParseCombiner(combiners[table]));
      poolings_.push_back({combiner, padded[table], padding[table], skips[table]});
    }
    labels_.resize(tables());
    if (context->HasAttr("label")) {
      TF_ASSIGN_OR_RETURN(labels_, PerTable<std::string>(context, "label", ""));
    }
    return absl::OkStatus();
  }

  std::vector<std::string> labels_;
  std::vector<bool> ragged_;
  std::vector<bool> weighted_;
  std::vector<Pooling> poolings_;
};

template <typename T>
absl::StatusOr<Pooled<T>> AllocatePooled(const Call& call, const tf::TensorShape& shape,
                                         int64_t width, Combiner combiner) {
  const bool is_max = combiner == Combiner::kMax;
  TF_ASSIGN_OR_RETURN(auto* output,
                      AllocateOutput(call.context, call.Index(at::EmbeddingBag::kOutput), shape));
  TF_ASSIGN_OR_RETURN(auto* argmax, AllocateOutputIf(is_max, call.context,
                                                     call.Index(at::EmbeddingBag::kArgmax), shape));
  return Pooled<T>{MatrixOf<T>(*output, width), MatrixOf<int32_t>(*argmax, width)};
}

template <typename T>
absl::StatusOr<Pooled<T>> AllocatePooled(const Call& call, const LookupInputs& inputs) {
  return AllocatePooled<T>(call, inputs.output_shape, inputs.table_shape.width,
                           inputs.pooling.combiner);
}

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_READERS_LOOKUP_READER_H_
