#include "kernels/tensorflow/table/resource.h"

#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/table/table.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/lookup_inputs.h"
#include "ops/attributes.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/platform/ctstring.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

// Far above real use, and low enough that no size in bytes can overflow.
constexpr int64_t kMaxDim = 1 << 20;

// Reads an attribute that the op's definition has restricted to the keys of `choices`.
template <typename Name, typename Value>
absl::Status ReadChoice(tf::OpKernelConstruction* context, absl::string_view attribute,
                        const std::map<Name, Value>& choices, Value* value) {
  Name name{};
  TF_RETURN_IF_ERROR(context->GetAttr(attribute, &name));
  *value = choices.at(name);
  return absl::OkStatus();
}

absl::Status ReadFirstValues(tf::OpKernelConstruction* context, dynamic::FirstValues* first) {
  using Distribution = dynamic::FirstValues::Distribution;
  TF_RETURN_IF_ERROR(ReadChoice<std::string>(context, "initializer",
                                             {{"constant", Distribution::kConstant},
                                              {"uniform", Distribution::kUniform},
                                              {"normal", Distribution::kNormal},
                                              {"truncated_normal", Distribution::kTruncatedNormal}},
                                             &first->distribution));
  return context->GetAttr("seed", &first->seed);
}

absl::Status ReadLimits(tf::OpKernelConstruction* context, dynamic::Options* options) {
  TF_RETURN_IF_ERROR(context->GetAttr("max_size", &options->max_size));
  TF_RETURN_IF_ERROR(context->GetAttr("expire_after", &options->expire_after));
  TF_RETURN_IF_ERROR(context->GetAttr("admit_after", &options->admit_after));
  if (options->admit_after > dynamic::Sketch::kMaxThreshold) {
    return Invalid("admit_after can be at most ", dynamic::Sketch::kMaxThreshold, ".");
  }
  return ReadChoice<std::string>(
      context, "evict",
      {{"recency", dynamic::Score::kRecency}, {"frequency", dynamic::Score::kFrequency}},
      &options->evict);
}

absl::StatusOr<dynamic::Options> ReadOptions(tf::OpKernelConstruction* context) {
  using dynamic::Element;
  using dynamic::KeyKind;
  dynamic::Options options;
  int shard = 0;
  int shards = 0;
  TF_RETURN_IF_ERROR(context->GetAttr("shard", &shard));
  TF_RETURN_IF_ERROR(context->GetAttr("num_shards", &shards));
  TF_RETURN_IF_ERROR(context->GetAttr("dim", &options.type.width));
  if (shard >= shards || shards > dynamic::kParts || options.type.width > kMaxDim) {
    return Invalid("shard must be below num_shards, num_shards at most ", dynamic::kParts,
                   ", and dim at most ", kMaxDim, ".");
  }
  options.parts = dynamic::PartRange::OfShard(shard, shards);
  TF_RETURN_IF_ERROR(ReadChoice<tf::DataType>(context, "T",
                                              {{tf::DT_FLOAT, Element::kFloat32},
                                               {tf::DT_DOUBLE, Element::kFloat64},
                                               {tf::DT_HALF, Element::kFloat16},
                                               {tf::DT_BFLOAT16, Element::kBFloat16}},
                                              &options.type.element));
  TF_RETURN_IF_ERROR(ReadChoice<std::string>(
      context, "key_kind",
      {{"int64", KeyKind::kInt64}, {"int32", KeyKind::kInt32}, {"string", KeyKind::kFingerprint}},
      &options.key_kind));
  TF_RETURN_IF_ERROR(ReadChoice<std::string>(
      context, "unseen", {{"initial", false}, {"zeros", true}}, &options.unseen_is_zero));
  TF_RETURN_IF_ERROR(ReadFirstValues(context, &options.first_values));
  TF_RETURN_IF_ERROR(ReadLimits(context, &options));
  return options;
}

// A table that lives as long as any copy of the returned handle. Other processes find it by name.
absl::StatusOr<tf::ResourceHandle> MakeCounted(tf::OpKernelContext* context, tf::DataType dtype,
                                               const dynamic::Options& options) {
  auto* resource = new DynamicResource(dtype, options);
  auto handle = tf::ResourceHandle::MakeRefCountingHandle(resource, context->device()->name());
  TF_RETURN_IF_ERROR(
      context->resource_manager()->CreateUnowned(handle.container(), handle.name(), resource));
  return handle;
}

class HandleOp final : public CpuOp {
 public:
  explicit HandleOp(tf::OpKernelConstruction* context) : CpuOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("container", &container_));
    OP_REQUIRES_OK(context, context->GetAttr("shared_name", &shared_name_));
    OP_REQUIRES_OK(context, context->GetAttr("T", &dtype_));
    OP_REQUIRES_VALUE(options_, context, ReadOptions(context));
  }

 private:
  using Op = at::DynamicTableHandle;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& /*threads*/) const override {
    const tf::Tensor& values = context->input(Op::kInitializerValues);
    const int64_t count = values.NumElements();
    const bool is_constant =
        options_.first_values.distribution == dynamic::FirstValues::Distribution::kConstant;
    if (is_constant ? count != 1 && count != options_.type.width : count != 2) {
      return Invalid("initializer_values must hold 1 or dim for a constant, and otherwise 2.");
    }
    dynamic::Options options = options_;
    options.first_values.parameters.assign(DataOf<double>(values), DataOf<double>(values) + count);

    TF_ASSIGN_OR_RETURN(auto* output, AllocateOutput(context, Op::kTable, {}));
    TF_ASSIGN_OR_RETURN(output->scalar<tf::ResourceHandle>()(), FindOrMake(context, options));
    return absl::OkStatus();
  }

  absl::StatusOr<tf::ResourceHandle> FindOrMake(tf::OpKernelContext* context,
                                                const dynamic::Options& options) const {
    if (shared_name_ == tf::ResourceHandle::ANONYMOUS_NAME) {
      return MakeCounted(context, dtype_, options);
    }
    // tf.saved_model.load adds this to a name, which is then that load's alone.
    if (absl::StrContains(shared_name_, "_load_")) return FindOrMakeLoaded(context, options);

    auto handle = tf::MakeResourceHandle<DynamicResource>(context, container_, shared_name_);
    tf::core::RefCountPtr<DynamicResource> resource;
    TF_RETURN_IF_ERROR(tf::LookupOrCreateResource<DynamicResource>(
        context, handle, &resource, [&](DynamicResource** made) {
          *made = new DynamicResource(dtype_, options);
          return absl::OkStatus();
        }));
    return handle;
  }

  // Counted too, because Python cannot be relied on to destroy it. A session keeps no handle
  // between its runs, but keeps its kernels, so each of those holds one.
  absl::StatusOr<tf::ResourceHandle> FindOrMakeLoaded(tf::OpKernelContext* context,
                                                      const dynamic::Options& options) const {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    tf::ResourceMgr& manager = *context->resource_manager();
    const std::string& container = container_.empty() ? manager.default_container() : container_;
    DynamicResource* resource = nullptr;
    const bool exists = manager.Lookup(container, shared_name_, &resource).ok();
    if (!exists) resource = new DynamicResource(dtype_, options);
    held_ = tf::ResourceHandle::MakeRefCountingHandle(resource, context->device()->name());
    held_.set_container(container);
    held_.set_name(shared_name_);
    if (!exists) TF_RETURN_IF_ERROR(manager.CreateUnowned(container, shared_name_, resource));
    return held_;
  }

  mutable tf::ResourceHandle held_;
  std::string container_;
  std::string shared_name_;
  tf::DataType dtype_ = tf::DT_INVALID;
  dynamic::Options options_;
};

REGISTER_KERNEL_BUILDER(Name("DynamicTableHandle").Device(tf::DEVICE_CPU), HandleOp);

}  // namespace

absl::StatusOr<tf::core::RefCountPtr<DynamicResource>> DynamicResource::Find(
    tf::OpKernelContext* context, int input, tf::DataType dtype) {
  const tf::Tensor& handle = context->input(input);
  if (handle.NumElements() != 1) {
    return Invalid("Input ", input, " must be one table handle, but has shape ",
                   handle.shape().DebugString(), ".");
  }
  tf::core::RefCountPtr<DynamicResource> resource;
  const absl::Status found =
      tf::LookupResource(context, handle.flat<tf::ResourceHandle>()(0), &resource);
  if (!found.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("The handle is not that of a living dynamic table: ", found.message()));
  }
  if (dtype != tf::DT_INVALID && dtype != resource->dtype) {
    return Invalid("The table holds ", tf::DataTypeString(resource->dtype), ", but ",
                   tf::DataTypeString(dtype), " is expected.");
  }
  return resource;
}

absl::StatusOr<dynamic::Keys> ReadKeys(const tf::Tensor& keys) {
  TF_RETURN_IF_ERROR(CheckCount(keys.NumElements(), "keys"));
  return dynamic::Keys{DataOf<const int64_t>(keys), keys.NumElements()};
}

absl::StatusOr<tf::TensorShape> RowsShape(const tf::Tensor& keys, const dynamic::Table& table) {
  tf::TensorShape shape = keys.shape();
  TF_RETURN_IF_ERROR(shape.AddDimWithStatus(table.options().type.width));
  return shape;
}

absl::Status CheckAnchor(const tf::Tensor& anchor, const dynamic::Table& table) {
  const int64_t dim = table.options().type.width;
  if (anchor.dims() == 2 && anchor.dim_size(1) == dim) return absl::OkStatus();
  return Invalid("anchor must have shape [any, ", dim, "], not ", anchor.shape().DebugString(),
                 ".");
}

// Its own resize() crashes when memory has run out, so this fills in the struct of the C interface,
// which is all that a tstring is.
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

}  // namespace tf_embeddingbag
