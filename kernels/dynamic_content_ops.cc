// The ops that edit, export, save and restore a dynamic table.

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/attributes.h"
#include "kernels/cpu_op.h"
#include "kernels/dynamic/snapshot.h"
#include "kernels/dynamic/table.h"
#include "kernels/dynamic_resource.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/lib/hash/crc32c.h"
#include "tensorflow/core/platform/ctstring.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

using dynamic::Table;

template <typename Value>
absl::Status SetScalar(tf::OpKernelContext* context, int index, Value value) {
  TF_ASSIGN_OR_RETURN(tf::Tensor * output, AllocateOutput(context, index, {}));
  output->scalar<Value>()() = value;
  return absl::OkStatus();
}

template <typename ValueAt>
absl::Status SetVector(tf::OpKernelContext* context, int index, int64_t size, ValueAt value_at) {
  TF_ASSIGN_OR_RETURN(tf::Tensor * output, AllocateOutput(context, index, {size}));
  auto* elements = DataOf<int64_t>(*output);
  for (int64_t i = 0; i < size; ++i) elements[i] = value_at(i);
  return absl::OkStatus();
}

template <typename RowAt>
absl::Status SetValues(tf::OpKernelContext* context, int index, const Table& table, int64_t size,
                       RowAt row_at) {
  const dynamic::Rows::Column& values = table.rows().values();
  const int64_t bytes = values.type.Bytes();
  TF_ASSIGN_OR_RETURN(tf::Tensor * output,
                      AllocateOutput(context, index, {size, values.type.width}));
  char* rows = DataOf<char>(*output);
  for (int64_t i = 0; i < size; ++i) std::memcpy(rows + i * bytes, values.At(row_at(i)), bytes);
  return absl::OkStatus();
}

// An op with one boolean attribute.
class FlaggedOp : public CpuOp {
 public:
  FlaggedOp(tf::OpKernelConstruction* context, absl::string_view name) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr(name, &flag_));
  }

 protected:
  bool flag() const { return flag_; }

 private:
  bool flag_ = false;
};

class EditOp final : public FlaggedOp {
 public:
  explicit EditOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "clear") {}

 private:
  enum Input : uint8_t { kTable, kKeys, kValues, kRemovedKeys, kSeed };

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const auto keys, ReadKeys(context->input(kKeys)));
    TF_ASSIGN_OR_RETURN(const auto removed, ReadKeys(context->input(kRemovedKeys)));
    const tf::Tensor& values = context->input(kValues);
    const tf::Tensor& seed = context->input(kSeed);
    if (seed.NumElements() > 1) return Invalid("seed must have at most one element.");
    return WriteTable(context, values.dtype(), [&](Table& table) -> absl::Status {
      TF_ASSIGN_OR_RETURN(const auto shape, RowsShape(context->input(kKeys), table));
      if (values.shape() != shape) {
        return Invalid("values must have a row for each key, and so the shape ",
                       shape.DebugString(), ", but has shape ", values.shape().DebugString(), ".");
      }
      if (flag()) {
        Table fresh(table.options());
        fresh.Edit({}, keys, DataOf<const char>(values), threads);
        table = std::move(fresh);
      } else {
        table.Edit(removed, keys, DataOf<const char>(values), threads);
      }
      if (seed.NumElements() == 1) table.SetSeed(*DataOf<const int64_t>(seed));
      return absl::OkStatus();
    });
  }
};

class SizeOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, 0, tf::DT_INVALID, [&](const Table& table) {
      return SetScalar(context, 0, table.rows().size());
    });
  }
};

class SeedOp final : public CpuOp {
 public:
  using CpuOp::CpuOp;

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, 0, tf::DT_INVALID, [&](const Table& table) {
      return SetScalar(context, 0, table.options().first_values.seed);
    });
  }
};

class ExportOp final : public FlaggedOp {
 public:
  explicit ExportOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "with_values") {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return ReadTable(context, 0, output_type(1), [&](const Table& table) -> absl::Status {
      const dynamic::Rows& rows = table.rows();
      const auto key_at = [&](int64_t row) { return rows.keys()[row]; };
      const auto score_at = [&](int64_t row) {
        return dynamic::ScoreOf(rows.counters(row), table.options().evict);
      };
      TF_RETURN_IF_ERROR(SetVector(context, 0, rows.size(), key_at));
      TF_RETURN_IF_ERROR(SetVector(context, 2, rows.size(), score_at));
      return SetValues(context, 1, table, flag() ? rows.size() : 0,
                       [](int64_t row) { return row; });
    });
  }
};

class TakeChangesOp final : public FlaggedOp {
 public:
  explicit TakeChangesOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "full") {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    return WriteTable(context, output_type(1), [&](Table& table) -> absl::Status {
      const dynamic::Changes changes = table.ListChanges(flag());
      const auto size = static_cast<int64_t>(changes.rows.size());
      const auto row_at = [&](int64_t i) { return changes.rows[i]; };
      const auto key_at = [&](int64_t i) { return table.rows().keys()[row_at(i)]; };
      TF_RETURN_IF_ERROR(SetVector(context, 0, size, key_at));
      TF_RETURN_IF_ERROR(SetValues(context, 1, table, size, row_at));
      TF_RETURN_IF_ERROR(SetVector(context, 2, changes.removed_keys.size(),
                                   [&](int64_t i) { return changes.removed_keys[i]; }));
      TF_RETURN_IF_ERROR(SetScalar(context, 3, changes.is_everything));
      table.ForgetChanges();
      return absl::OkStatus();
    });
  }
};

// Each part ends with the CRC-32C of the rest: not every file that holds parts has checksums.
using Checksum = uint32_t;

absl::Status CheckPartCount(int count, const Table& table) {
  const int expected = table.options().parts.size();
  if (count == expected) return absl::OkStatus();
  return Invalid("The shard has ", expected, " parts, not ", count, ".");
}

// Gives an empty string its bytes, or throws. Its own resize() crashes when memory has run out, so
// this fills in the struct of the C interface, which is all that a tstring is.
char* AllocateString(size_t size, tf::tstring& string) {
  static_assert(sizeof string == sizeof(TF_TString));
  auto* bytes = static_cast<char*>(std::malloc(size + 1));
  if (bytes == nullptr) throw std::bad_alloc();
  bytes[size] = '\0';
  auto& large = reinterpret_cast<TF_TString&>(string).u.large;
  large.size = TF_TString_ToInternalSizeT(size, TF_TSTR_LARGE);
  large.cap = size;
  large.ptr = bytes;
  return bytes;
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
      return AllocateString(bytes + sizeof(Checksum), *parts[part]);
    };
    TF_RETURN_IF_ERROR(ReadTable(context, 0, tf::DT_INVALID, [&](const Table& table) {
      absl::Status status = CheckPartCount(num_outputs(), table);
      if (status.ok()) dynamic::WriteSnapshot(table, allocate, threads);
      return status;
    }));
    threads.Run(num_outputs(), [&](int64_t i) {
      const size_t size = parts[i]->size() - sizeof(Checksum);
      const Checksum checksum = tf::crc32c::Value(parts[i]->data(), size);
      std::memcpy(parts[i]->mdata() + size, &checksum, sizeof checksum);
    });
    return absl::OkStatus();
  }
};

class RestoreOp final : public FlaggedOp {
 public:
  explicit RestoreOp(tf::OpKernelConstruction* context) : FlaggedOp(context, "check_only") {}

 private:
  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    dynamic::Options options;
    TF_RETURN_IF_ERROR(ReadTable(context, 0, tf::DT_INVALID, [&](const Table& table) {
      options = table.options();
      return CheckPartCount(num_inputs() - 1, table);
    }));
    try {
      std::vector<std::string_view> parts;
      for (int i = 1; i < num_inputs(); ++i) parts.push_back(WithoutChecksum(context->input(i)));
      if (flag()) {
        dynamic::CheckSnapshot(parts, options);
        return absl::OkStatus();
      }
      dynamic::Contents contents = dynamic::ReadSnapshot(parts, options);
      return WriteTable(context, tf::DT_INVALID, [&](Table& table) {
        table.Replace(std::move(contents));
        return absl::OkStatus();
      });
    } catch (const dynamic::BadSnapshot& error) {
      return Invalid("The saved table cannot be loaded. ", error.what());
    }
  }

  static std::string_view WithoutChecksum(const tf::Tensor& part) {
    if (part.dims() != 0) throw dynamic::BadSnapshot("A part is not a scalar.");
    std::string_view bytes = part.scalar<tf::tstring>()();
    Checksum checksum = 0;
    if (bytes.size() >= sizeof checksum) {
      bytes.remove_suffix(sizeof checksum);
      std::memcpy(&checksum, bytes.data() + bytes.size(), sizeof checksum);
      if (checksum == tf::crc32c::Value(bytes.data(), bytes.size())) return bytes;
    }
    throw dynamic::BadSnapshot("It is damaged or cut short: a checksum does not match.");
  }
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableEdit").Device(tf::DEVICE_CPU), EditOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableSize").Device(tf::DEVICE_CPU), SizeOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableSeed").Device(tf::DEVICE_CPU), SeedOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableExport").Device(tf::DEVICE_CPU), ExportOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableTakeChanges").Device(tf::DEVICE_CPU), TakeChangesOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableSave").Device(tf::DEVICE_CPU), SaveOp);
REGISTER_KERNEL_BUILDER(Name("DynamicTableRestore").Device(tf::DEVICE_CPU), RestoreOp);

}  // namespace
}  // namespace tf_embeddingbag
