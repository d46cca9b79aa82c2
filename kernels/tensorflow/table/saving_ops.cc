// The ops that save and restore a dynamic table.

#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/table/snapshot.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/table/resource.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/lib/hash/crc32c.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

constexpr dynamic::Crc kCrc = tf::crc32c::Value;

absl::Status CheckPartCount(int count, const Table& table) {
  const int expected = table.options().parts.size();
  if (count == expected) return absl::OkStatus();
  return Invalid("The shard has ", expected, " parts, not ", count, ".");
}

class SaveOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    std::vector<tf::tstring*> parts;
    for (int i = 0; i < num_outputs(); ++i) {
      TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, i, {}));
      parts.push_back(&output->scalar<tf::tstring>()());
    }
    const auto allocate = [&](int part, int64_t bytes) {
      return AllocateString(bytes, *parts[part]);
    };
    return ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) {
      absl::Status status = CheckPartCount(num_outputs(), table);
      if (status.ok()) dynamic::WriteSnapshot(table, allocate, kCrc, threads);
      return status;
    });
  }
};

std::string_view BytesOf(const tf::Tensor& part) {
  if (part.dims() != 0) throw dynamic::BadSnapshot("A part is not a scalar.");
  return part.scalar<tf::tstring>()();
}

absl::Status Refuse(const dynamic::BadSnapshot& error) {
  return Invalid("The saved table cannot be loaded. ", error.what());
}

class RestoreOp final : public FlaggedOp {
 public:
  explicit RestoreOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "check_only") {}

 private:
  using Op = at::DynamicTableRestore;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    dynamic::Options options;
    TF_RETURN_IF_ERROR(ReadTable(context, kTableInput, tf::DT_INVALID, [&](const Table& table) {
      options = table.options();
      return CheckPartCount(num_inputs() - Op::kParts, table);
    }));
    try {
      std::vector<std::string_view> parts;
      for (int i = Op::kParts; i < num_inputs(); ++i) parts.push_back(BytesOf(context->input(i)));
      if (flag()) {
        dynamic::CheckSnapshot(parts, options, kCrc);
        return absl::OkStatus();
      }
      dynamic::Contents contents = dynamic::ReadSnapshot(parts, options, kCrc);
      return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
        table.Replace(std::move(contents));
        return absl::OkStatus();
      });
    } catch (const dynamic::BadSnapshot& error) {
      return Refuse(error);
    }
  }
};

dynamic::Options OptionsOf(DynamicResource& resource) {
  const tf::tf_shared_lock lock(resource.mutex);
  return resource.table.options();
}

class StageOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  using Op = at::DynamicTableStage;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto resource,
                        DynamicResource::Find(context, kTableInput, tf::DT_INVALID));
    const dynamic::Options options = OptionsOf(*resource);
    const std::lock_guard lock(resource->staging_mutex);
    // Taken out, so that a failure leaves nothing half done.
    auto staged = std::exchange(resource->staged, std::nullopt);
    if (!staged) staged = {dynamic::Contents(options.type)};
    if (staged->parts == options.parts.size()) return Invalid("All parts are staged already.");
    try {
      dynamic::ReadPart(BytesOf(context->input(Op::kPart)), options.parts.begin + staged->parts++,
                        options, kCrc, staged->contents);
    } catch (const dynamic::BadSnapshot& error) {
      return Refuse(error);
    }
    resource->staged = std::move(staged);
    return absl::OkStatus();
  }
};

class CommitOp final : public FlaggedOp {
 public:
  explicit CommitOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "discard") {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    TF_ASSIGN_OR_RETURN(const auto resource,
                        DynamicResource::Find(context, kTableInput, tf::DT_INVALID));
    const std::lock_guard lock(resource->staging_mutex);
    auto staged = std::exchange(resource->staged, std::nullopt);
    if (flag()) return absl::OkStatus();
    if (!staged) return Invalid("No part of the table has been staged.");
    return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
      absl::Status status = CheckPartCount(staged->parts, table);
      if (status.ok()) table.Replace(std::move(staged->contents));
      return status;
    });
  }
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableSave").Device(tf::DEVICE_CPU), SaveOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableRestore").Device(tf::DEVICE_CPU), RestoreOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableStage").Device(tf::DEVICE_CPU), StageOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableCommit").Device(tf::DEVICE_CPU), CommitOp);

}  // namespace
}  // namespace tf_embeddingbag
