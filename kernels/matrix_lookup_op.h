// The base of the lookups in tensors and variables, which work on all of their tables at once.

#ifndef KERNELS_MATRIX_LOOKUP_OP_H_
#define KERNELS_MATRIX_LOOKUP_OP_H_

#include <vector>

#include "absl/status/status.h"
#include "kernels/cpu/balance.h"
#include "kernels/cpu_op.h"
#include "kernels/lookup_inputs.h"
#include "kernels/lookup_op.h"
#include "kernels/tables.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

class MatrixLookupOp : public LookupOp {
 public:
  using LookupOp::LookupOp;

 protected:
  virtual double Cost(const LookupInputs& inputs) const { return LookupCost(inputs, StoredType()); }

 private:
  virtual tf::DataType StoredType() const { return dtype(); }

  // Runs on any thread. Like TensorFlow's Split, it allocates its own outputs there.
  virtual absl::Status RunTable(const Call& call, const LookupInputs& inputs) const = 0;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const final {
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, TableCount(), StoredType()));
    std::vector<LookupInputs> inputs(TableCount());
    std::vector<double> costs(TableCount());
    TF_RETURN_IF_ERROR(ForEachTable(context, threads, [&](const Call& call) -> absl::Status {
      TF_ASSIGN_OR_RETURN(inputs[call.table], ReadInputs(call, tables[call.table]));
      costs[call.table] = Cost(inputs[call.table]);
      return absl::OkStatus();
    }));

    std::vector<absl::Status> outcomes(TableCount());
    cpu::RunBalanced(costs, threads, [&](int table, const cpu::Threads& share) {
      outcomes[table] = RunTable({context, share, table, TableCount()}, inputs[table]);
    });
    // The first table's error, whichever thread met one first.
    return ForEachTable(context, threads, [&](const Call& call) { return outcomes[call.table]; });
  }
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_MATRIX_LOOKUP_OP_H_
