// The base of the ops that pool bags from N tables. ops/embedding_bag_ops.cc describes their
// inputs.

#ifndef KERNELS_LOOKUP_OP_H_
#define KERNELS_LOOKUP_OP_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/core/pooling.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

// Every input and output is a list with a tensor for each table, in these orders.
enum InputList : uint8_t { kParams, kIndices, kRowSplits, kWeights, kMaxNorm, kUpstream, kArgmax };
enum OutputList : uint8_t { kOutput, kOutputArgmax };

// Each table's attributes. max_norm is an input.
inline absl::StatusOr<std::vector<Pooling>> ReadPoolings(tf::OpKernelConstruction* context) {
  TF_ASSIGN_OR_RETURN(const auto combiners, PerTable<std::string>(context, "combiner", "sum"));
  TF_ASSIGN_OR_RETURN(const auto padded, PerTable(context, "padded", false));
  TF_ASSIGN_OR_RETURN(const auto padding, PerTable<int64_t>(context, "padding_index", 0));
  TF_ASSIGN_OR_RETURN(const auto skips, PerTable(context, "skip_out_of_range", false));
  std::vector<Pooling> poolings;
  for (size_t table = 0; table < combiners.size(); ++table) {
    TF_ASSIGN_OR_RETURN(const Combiner combiner, ParseCombiner(combiners[table]));
    poolings.push_back({combiner, padded[table], padding[table], skips[table]});
  }
  return poolings;
}

// About the bytes that a lookup moves, for cpu::RunBalanced. Even a short row costs a cache line.
inline double LookupCost(const LookupInputs& inputs, tf::DataType stored) {
  const double rows = inputs.splits.positions() + inputs.splits.groups();
  return rows * (inputs.table_shape.width * tf::DataTypeSize(stored) + cpu::kCacheLineBytes);
}

// Reads the inputs that the forward and backward ops share.
class LookupOp : public CpuOp {
 public:
  explicit LookupOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_VALUE(labels_, context, PerTable<std::string>(context, "label", ""));
    OP_REQUIRES_VALUE(ragged_, context, PerTable(context, "ragged", false));
    OP_REQUIRES_VALUE(weighted_, context, PerTable(context, "weighted", false));
    OP_REQUIRES_VALUE(poolings_, context, ReadPoolings(context));
  }

 protected:
  // One table's share of a call.
  struct Call {
    tf::OpKernelContext* context;
    const cpu::Threads& threads;
    int table;
    int tables;

    int Index(int list) const { return list * tables + table; }
    const tf::Tensor& Input(InputList list) const { return context->input(Index(list)); }
  };

  tf::DataType dtype() const { return output_type(kOutput); }
  int TableCount() const { return static_cast<int>(ragged_.size()); }

  // Calls run(call) for each table, and says in an error which table it is about.
  template <typename RunTable>
  absl::Status ForEachTable(tf::OpKernelContext* context, const cpu::Threads& threads,
                            const RunTable& run) const {
    for (Call call{context, threads, 0, TableCount()}; call.table < call.tables; ++call.table) {
      absl::Status status = run(call);
      if (status.ok()) continue;
      std::string label = labels_[call.table];
      if (label.empty() && call.tables == 1) return status;
      if (label.empty()) label = absl::StrCat("Table ", call.table);
      return {status.code(), absl::StrCat(label, ": ", status.message())};
    }
    return absl::OkStatus();
  }

  absl::StatusOr<LookupInputs> ReadInputs(const Call& call, const tf::Tensor& table) const {
    const tf::Tensor& max_norm = call.Input(kMaxNorm);
    if (max_norm.dims() != 0 || !(max_norm.scalar<double>()() > 0)) {
      return Invalid("max_norm must be a positive scalar, not ", max_norm.DebugString(), ".");
    }
    Pooling pooling = poolings_[call.table];
    pooling.max_norm = max_norm.scalar<double>()();
    return LookupInputs::Check(table, call.Input(kIndices),
                               ragged_[call.table] ? &call.Input(kRowSplits) : nullptr,
                               weighted_[call.table] ? &call.Input(kWeights) : nullptr, pooling);
  }

  struct Pooled {
    tf::Tensor* output;
    tf::Tensor* argmax;
  };

  static absl::StatusOr<Pooled> AllocatePooled(const Call& call, const LookupInputs& inputs) {
    const bool is_max = inputs.pooling.combiner == Combiner::kMax;
    const tf::TensorShape& shape = inputs.output_shape;
    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(call.context, call.Index(kOutput), shape));
    TF_ASSIGN_OR_RETURN(auto* argmax,
                        AllocateOutputIf(is_max, call.context, call.Index(kOutputArgmax), shape));
    return Pooled{output, argmax};
  }

 private:
  std::vector<std::string> labels_;
  std::vector<bool> ragged_;
  std::vector<bool> weighted_;
  std::vector<Pooling> poolings_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_LOOKUP_OP_H_
