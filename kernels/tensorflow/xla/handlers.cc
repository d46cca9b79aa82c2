// What XLA calls on the CPU. tf_embeddingbag/_backends/xla/kernels.py makes the calls.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/gradients.h"
#include "kernels/core/pooling.h"
#include "kernels/core/update.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/lookup/forward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/update/bag_update.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "kernels/tensorflow/readers/tensors.h"
#include "kernels/tensorflow/readers/update_reader.h"
#include "kernels/tensorflow/readers/use_reader.h"
#include "kernels/tensorflow/xla/call.h"
#include "ops/attributes.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag::xla_call {
namespace {

// Each lookup has a row of options, and this many operands in a row. Its `matrix` is the table in
// the forward pass, and the upstream gradient in the others.
enum Option : uint8_t { kLabel, kCombiner, kRagged, kWeighted, kPadding, kSkips, kMaxNorm, kTable };
enum Operand : uint8_t { kMatrix, kIndices, kRowSplits, kWeights, kOperandsPerLookup };

const tf::Tensor& OperandOf(const Call& call, size_t lookup, Operand operand) {
  return call.operands[lookup * kOperandsPerLookup + operand];
}

absl::Status Blame(const Call& call, size_t lookup, const absl::Status& status) {
  const std::string& label = call.options[lookup][kLabel];
  return status.ok() || label.empty() ? status : Invalid(label, ": ", status.message());
}

// Checks all but the elements of the ids.
absl::StatusOr<LookupInputs> ReadLookup(const Call& call, size_t lookup, const tf::Tensor& table) {
  const std::vector<std::string>& options = call.options[lookup];
  Pooling pooling;
  TF_ASSIGN_OR_RETURN(pooling.combiner, ParseCombiner(options[kCombiner]));
  pooling.padded = absl::SimpleAtoi(options[kPadding], &pooling.padding_index);
  pooling.skip_out_of_range = options[kSkips] == "True";
  if (double limit = 0; absl::SimpleAtod(options[kMaxNorm], &limit)) pooling.max_norm = limit;
  const auto given = [&](Option flag, Operand operand) {
    return options[flag] == "True" ? &OperandOf(call, lookup, operand) : nullptr;
  };
  TF_ASSIGN_OR_RETURN(auto inputs, LookupInputs::Of(table, OperandOf(call, lookup, kIndices),
                                                    given(kRagged, kRowSplits),
                                                    given(kWeighted, kWeights), pooling));
  TF_RETURN_IF_ERROR(inputs.CheckSplits());
  return inputs;
}

// A result for each lookup.
absl::Status Pool(const Call& call, const cpu::Threads& threads) {
  std::vector<LookupInputs> lookups;
  std::vector<double> costs;
  for (size_t i = 0; i < call.options.size(); ++i) {
    const tf::Tensor& table = OperandOf(call, i, kMatrix);
    const auto inputs = ReadLookup(call, i, table);
    TF_RETURN_IF_ERROR(Blame(call, i, inputs.status()));
    cpu::ConsiderHugePages(table.data(), table.TotalBytes());
    lookups.push_back(*inputs);
    costs.push_back(inputs->Cost(tf::DataTypeSize(table.dtype())));
  }
  return RunJobs(costs, threads, [&](int i, const cpu::Threads& share) {
    return VisitElementType(call.results[i].dtype(), [&](auto element) {
      using T = decltype(element);
      const LookupInputs& inputs = lookups[i];
      const auto output = MatrixOf<T>(call.results[i], inputs.table_shape.width);
      const bool is_max = inputs.pooling.combiner == Combiner::kMax;
      const cpu::Buffer<int32_t> argmax(is_max ? call.results[i].NumElements() : 0);
      const bool valid = cpu::Forward<T>::Run(inputs.As<T>(), output,
                                              {argmax.data(), output.rows, output.width}, share);
      return valid ? absl::OkStatus() : Blame(call, i, inputs.CheckIds());
    });
  });
}

// The table's gradient, for one lookup without `max` or max_norm. After its operands comes one of
// shape [0, the table's axes...]. One result is a dense gradient. Two are values and their rows:
// those in use, ascending, and then zeros for the last of them again, or without any for row -1.
absl::Status Gradient(const Call& call, const cpu::Threads& threads) {
  const tf::Tensor& upstream = OperandOf(call, 0, kMatrix);
  tf::TensorShape shape = call.operands[kOperandsPerLookup].shape();
  shape.RemoveDim(0);
  TF_ASSIGN_OR_RETURN(const auto inputs, ReadLookup(call, 0, Hollow(upstream.dtype(), shape)));
  TF_RETURN_IF_ERROR(inputs.CheckLikeOutput("grad", upstream));
  return VisitElementType(upstream.dtype(), [&](auto element) {
    using T = decltype(element);
    const int64_t width = inputs.table_shape.width;
    const bool dense = call.results.size() == 1;
    const Matrix<T> values = RowsOf<T>(call.results[0]);
    int64_t* ids = dense ? nullptr : DataOf<int64_t>(call.results[1]);
    int64_t used = 0;
    const Gradients<T> gradients{dense, [&](int64_t rows) {
                                   return TableGradient<T>{{values.data, used = rows, width}, ids};
                                 }};
    if (!cpu::Backward<T>::Run(inputs.As<T>(), {MatrixOf<const T>(upstream, width), {}}, gradients,
                               threads)) {
      return inputs.CheckIds();
    }
    std::fill(values.Row(used), values.Row(values.rows), T{});
    if (ids) std::fill(ids + used, ids + values.rows, used > 0 ? ids[used - 1] : -1);
    return absl::OkStatus();
  });
}

// The last row of options has the rule, and the slots of each table. After the lookups' operands
// come the four of StepInputs. The results, which XLA has made of the remaining operands in place,
// are each table followed by its slots.
template <typename V>
absl::Status UpdateAs(const Call& call, const cpu::Threads& threads) {
  const size_t lookups = call.options.size() - 1;
  const int slots = std::stoi(call.options.back()[1]);
  const tf::Tensor* scalars = &call.operands[lookups * kOperandsPerLookup];
  const StepInputs step_inputs(scalars[0], scalars[1], scalars[2], scalars[3]);
  TF_ASSIGN_OR_RETURN(const auto step, step_inputs.Read<V>(call.options.back()[0], slots, 0));

  std::vector<Update<V>> updates;
  for (size_t first = 0; first < call.results.size(); first += 1 + slots) {
    const auto slot_at = [&](int slot) { return call.results[first + 1 + slot]; };
    TF_ASSIGN_OR_RETURN(const auto update, WithTable(step, call.results[first], slots, slot_at));
    updates.push_back(update);
  }
  std::vector<UsesOfTable<V>> uses(updates.size());
  std::vector<double> costs(updates.size());
  for (size_t i = 0; i < lookups; ++i) {
    const size_t table = std::stoi(call.options[i][kTable]);
    TF_ASSIGN_OR_RETURN(const auto inputs, ReadLookup(call, i, call.results[table * (1 + slots)]));
    TF_RETURN_IF_ERROR(uses[table].Add(inputs, OperandOf(call, i, kMatrix)));
    costs[table] = uses[table].cost;
  }
  for (const tf::Tensor& each : call.results)
    cpu::ConsiderHugePages(each.data(), each.TotalBytes());
  return RunJobs(costs, threads, [&](int table, const cpu::Threads& share) {
    const bool valid = cpu::UpdateFromBags(updates[table], uses[table].uses, share);
    return valid ? absl::OkStatus() : uses[table].CheckIds();
  });
}

absl::Status UpdateTables(const Call& call, const cpu::Threads& threads) {
  return call.results[0].dtype() == tf::DT_FLOAT ? UpdateAs<float>(call, threads)
                                                 : UpdateAs<double>(call, threads);
}

// An assertion, whose result is its first operand in place: an int32 that must not be 0. The
// options are the words of the message, in which an empty one stands for the next operand.
absl::Status Require(const Call& call, const cpu::Threads& /*threads*/) {
  if (*DataOf<int32_t>(call.operands[0]) != 0) return absl::OkStatus();
  std::string message;
  int next = 1;
  for (const std::string& words : call.options[0]) {
    const auto part = words.empty() ? call.operands[next++].SummarizeValue(32) : words;
    absl::StrAppend(&message, "[", part, "] ");
  }
  return Invalid(message);
}

// The results are the first operands in place, and are overwritten with as many that follow.
absl::Status Commit(const Call& call, const cpu::Threads& threads) {
  constexpr int64_t kBytesPerTask = 1 << 20;
  for (size_t i = 0; i < call.results.size(); ++i) {
    const char* from = DataOf<const char>(call.operands[call.results.size() + i]);
    char* to = DataOf<char>(call.results[i]);
    if (from == to) continue;
    threads.RunRanges(call.results[i].TotalBytes(), kBytesPerTask, [&](int64_t begin, int64_t end) {
      std::copy(from + begin, from + end, to + begin);
    });
  }
  return absl::OkStatus();
}

const bool kAreRegistered = Register("commit", Commit) && Register("pool", Pool) &&
                            Register("gradient", Gradient) && Register("update", UpdateTables) &&
                            Register("require", Require);

}  // namespace
}  // namespace tf_embeddingbag::xla_call
