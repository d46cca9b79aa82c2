// The ops that show what a dynamic table has been through: its statistics, counts and strings.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

class StatsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) -> absl::Status {
      const dynamic::Tally tally = table.tally();
      const std::array stats = {static_cast<uint64_t>(table.rows().size()),
                                static_cast<uint64_t>(table.bytes()),
                                tally.admitted,
                                tally.evicted,
                                tally.expired,
                                tally.unseen};
      TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, at::DynamicTableStats::kStats,
                                                       {static_cast<int64_t>(stats.size())}));
      std::copy(stats.begin(), stats.end(), DataOf<int64_t>(*output));
      return absl::OkStatus();
    });
  }
};

// Calls describe(table, key, element) for each key and its element of the only output.
template <typename Element, typename Describe>
absl::Status DescribeKeys(tf::OpKernelContext* context, Describe describe) {
  const tf::Tensor& given = context->input(at::DynamicTableOccurrences::kKeys);
  TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(given));
  TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, 0, given.shape()));
  return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) {
    auto elements = output->flat<Element>();
    for (int64_t i = 0; i < keys.size; ++i) describe(table, keys.data[i], elements(i));
    return absl::OkStatus();
  });
}

class OccurrencesOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return DescribeKeys<int64_t>(context, [](const Table& table, int64_t key, int64_t& count) {
      count = table.OccurrencesOf(key);
    });
  }
};

class StringsOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return DescribeKeys<tf::tstring>(context, [](const Table& table, int64_t key, tf::tstring& to) {
      const int64_t row = table.rows().index().Find(key);
      const std::string* kept = row == dynamic::kAbsent ? nullptr : table.rows().strings().Of(row);
      const std::string text = kept ? *kept : std::to_string(key);
      text.copy(AllocateString(text.size(), to), text.size());
    });
  }
};

class KeepStringsOp final : public FlaggedOp {
 public:
  explicit KeepStringsOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "waits") {}

 private:
  using Op = at::DynamicTableKeepStrings;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(Op::kKeys)));
    const auto strings = context->input(Op::kStrings).flat<tf::tstring>();
    if (strings.size() != keys.size) return Invalid("strings must have one for each key.");
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      table.KeepStrings(keys, [&](int64_t i) { return std::string_view(strings(i)); }, flag());
      return absl::OkStatus();
    });
  }
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableStats").Device(tf::DEVICE_CPU), StatsOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableOccurrences").Device(tf::DEVICE_CPU), OccurrencesOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableStrings").Device(tf::DEVICE_CPU), StringsOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableKeepStrings").Device(tf::DEVICE_CPU), KeepStringsOp);

}  // namespace
}  // namespace tf_embeddingbag
