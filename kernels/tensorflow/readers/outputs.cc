#include "kernels/tensorflow/readers/outputs.h"

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/cpu/runtime/memory.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf_embeddingbag {
namespace {

// For large outputs, which then come back to be reused.
class RecyclingAllocator final : public tf::Allocator {
 public:
  std::string Name() override { return "tf_embeddingbag"; }
  void* AllocateRaw(size_t /*alignment*/, size_t bytes) override {
    static_assert(kAllocatorAlignment <= cpu::kCacheLineBytes);
    return cpu::AllocateScratch(static_cast<int64_t>(bytes));
  }
  void DeallocateRaw(void* data) override { cpu::ReleaseScratch(data); }
};

}  // namespace

absl::StatusOr<tf::Tensor*> AllocateOutput(tf::OpKernelContext* context, int index,
                                           const tf::TensorShape& shape) {
  // Beyond any memory, and low enough that a size in bytes cannot overflow.
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  if (shape.num_elements() > kMaxElements) {
    return absl::ResourceExhaustedError(
        absl::StrCat("An output of shape ", shape.DebugString(), " does not fit in memory."));
  }
  const tf::DataType dtype = context->expected_output_dtype(index);
  const int64_t bytes = shape.num_elements() * tf::DataTypeSize(dtype);
  if (RunsOnHost(context) && bytes >= cpu::kMinRecycledBytes && bytes <= cpu::kMaxRecycledBytes) {
    static auto* const allocator = new RecyclingAllocator;
    context->set_output(index, tf::Tensor(allocator, dtype, shape));
    return context->mutable_output(index);
  }
  tf::Tensor* output = nullptr;
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape, &output));
  if (RunsOnHost(context)) cpu::AdviseHugePages(output->data(), bytes);
  return output;
}

}  // namespace tf_embeddingbag
