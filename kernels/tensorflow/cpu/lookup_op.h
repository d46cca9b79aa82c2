// The base of the CPU's ops on tensors and variables, which work on all of their tables at once.

#ifndef KERNELS_TENSORFLOW_CPU_LOOKUP_OP_H_
#define KERNELS_TENSORFLOW_CPU_LOOKUP_OP_H_

#include <vector>

#include "absl/status/status.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/lookup_reader.h"
#include "kernels/tensorflow/readers/tables.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {

class LookupOp : public CpuOp {
 public:
  explicit LookupOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 protected:
  tf::DataType dtype() const { return output_type(at::EmbeddingBag::kOutput); }
  virtual double Cost(const LookupInputs& inputs) const {
    return inputs.Cost(tf::DataTypeSize(StoredType()));
  }

 private:
  virtual tf::DataType StoredType() const { return dtype(); }

  // Runs on any thread. Like TensorFlow's Split, it allocates its own outputs there.
  virtual absl::Status RunTable(const Call& call, const LookupInputs& inputs,
                                const cpu::Threads& threads) const = 0;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const final {
    const int count = reader_.tables();
    Tables tables;
    TF_RETURN_IF_ERROR(tables.OpenForReading(context, count, StoredType()));
    std::vector<LookupInputs> inputs(count);
    std::vector<double> costs(count);
    TF_RETURN_IF_ERROR(reader_.ForEachTable(context, [&](const Call& call) -> absl::Status {
      TF_ASSIGN_OR_RETURN(inputs[call.table], reader_.Read(call, tables[call.table]));
      costs[call.table] = Cost(inputs[call.table]);
      return inputs[call.table].CheckSplits();
    }));

    return RunJobs(costs, threads, [&](int table, const cpu::Threads& share) {
      return reader_.Blame(table, RunTable({context, table, count}, inputs[table], share));
    });
  }

  LookupReader reader_;
};

}  // namespace tf_embeddingbag

#endif  // KERNELS_TENSORFLOW_CPU_LOOKUP_OP_H_
