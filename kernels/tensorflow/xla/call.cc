#include "kernels/tensorflow/xla/call.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "kernels/cpu/runtime/pool.h"
#include "ops/attributes.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/platform/denormal.h"
#include "xla/ffi/api/ffi.h"

// Weak, so that the library still loads into a server that was built without XLA.
extern "C" [[gnu::weak, gnu::visibility("default")]] const XLA_FFI_Api* XLA_FFI_GetApi();

namespace tf_embeddingbag::xla_call {
namespace {

namespace ffi = xla::ffi;

class XlaThreads final : public cpu::PoolThreads {
 public:
  explicit XlaThreads(ffi::ThreadPool& pool)
      : pool_(pool), count_(std::max(1, static_cast<int>(pool.num_threads()))) {}

  int count() const override { return count_; }

 private:
  void Schedule(std::function<void()> work) const override { pool_.Schedule(std::move(work)); }

  ffi::ThreadPool& pool_;
  int count_;
};

class Borrowed final : public tf::TensorBuffer {
 public:
  Borrowed(void* data, size_t size) : TensorBuffer(data), size_(size) {}

  size_t size() const override { return size_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tf::AllocationDescription* /*description*/) const override {}
  bool OwnsMemory() const override { return false; }

 private:
  size_t size_;
};

// Any other type, which is only copied, goes as its bytes.
std::optional<tf::DataType> TypeOf(ffi::DataType type) {
  if (type == ffi::F16) return tf::DT_HALF;
  if (type == ffi::BF16) return tf::DT_BFLOAT16;
  if (type == ffi::F32) return tf::DT_FLOAT;
  if (type == ffi::F64) return tf::DT_DOUBLE;
  if (type == ffi::S32) return tf::DT_INT32;
  if (type == ffi::S64) return tf::DT_INT64;
  return std::nullopt;
}

tf::Tensor Borrow(const ffi::AnyBuffer& buffer) {
  const auto type = TypeOf(buffer.element_type());
  tf::TensorShape shape;
  for (const int64_t size : buffer.dimensions()) shape.AddDim(size);
  if (!type) shape = {static_cast<int64_t>(buffer.size_bytes())};
  auto* memory = new Borrowed(buffer.untyped_data(), buffer.size_bytes());
  return {type.value_or(tf::DT_UINT8), shape, tf::core::RefCountPtr<tf::TensorBuffer>(memory)};
}

std::map<std::string_view, Handler>& Handlers() {
  static auto* const handlers = new std::map<std::string_view, Handler>;
  return *handlers;
}

absl::Status Run(ffi::ThreadPool& pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 std::string_view name, std::string_view options) {
  const auto handler = Handlers().find(name);
  if (handler == Handlers().end()) {
    return Invalid("This function was traced by another version of tf_embeddingbag: it calls '",
                   name, "'. Trace it again.");
  }
  Call call;
  for (size_t i = 0; i < operands.size(); ++i) {
    call.operands.push_back(Borrow(*operands.get<ffi::AnyBuffer>(i)));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    call.results.push_back(Borrow(**results.get<ffi::AnyBuffer>(i)));
  }
  for (const std::string_view row : absl::StrSplit(options, '\n')) {
    call.options.push_back(absl::StrSplit(row, '\t'));
  }
  return handler->second(call, XlaThreads(pool));
}

ffi::Error Dispatch(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                    std::string_view name, std::string_view options) {
  // As the pool's threads do, or a result would depend on which thread took its task.
  const tf::port::ScopedFlushDenormal flush_denormals;
  try {
    const absl::Status status = Run(pool, operands, results, name, options);
    return status.ok() ? ffi::Error::Success()
                       : ffi::Error::InvalidArgument(std::string(status.message()));
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "Out of host memory."};
  }
}

XLA_FFI_DEFINE_HANDLER(kDispatch, Dispatch,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("handler")
                           .Attr<std::string_view>("options"));

const bool kIsRegistered = XLA_FFI_GetApi != nullptr &&
                           ffi::Ffi::RegisterStaticHandler(XLA_FFI_GetApi(), "tf_embeddingbag",
                                                           "Host", kDispatch) == nullptr;

}  // namespace

bool Register(std::string_view name, Handler handler) {
  return Handlers().emplace(name, handler).second;
}

tf::Tensor Hollow(tf::DataType dtype, const tf::TensorShape& shape) {
  return {dtype, shape, tf::core::RefCountPtr<tf::TensorBuffer>(new Borrowed(nullptr, 0))};
}

// For Python, through ctypes.
extern "C" [[gnu::visibility("default")]] bool EbXlaCanCall() { return kIsRegistered; }

}  // namespace tf_embeddingbag::xla_call
