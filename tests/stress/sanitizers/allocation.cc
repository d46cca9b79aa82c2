// Stands between the kernels and every source of memory, so that any one request can be refused.
// The linker's --wrap sends the C library's functions here.
//
// Pages come from the heap, and move whenever they grow. Sanitizers do not watch mapped memory.

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>

#include "tests/stress/sanitizers/harness.h"

namespace {

constexpr int64_t kUnlimited = -1;
std::atomic<int64_t> allowance = kUnlimited;

// Relaxed, because ordering the threads here would hide their races.
bool Grants() {
  const int64_t left = allowance.load(std::memory_order_relaxed);
  if (left > 0) allowance.store(left - 1, std::memory_order_relaxed);
  return left != 0;
}

}  // namespace

bool tf_embeddingbag::stress::FinishesWithin(int64_t granted, const std::function<void()>& action) {
  bool finished = true;
  allowance = granted;
  try {
    action();
  } catch (const std::bad_alloc&) {
    finished = false;
  }
  allowance = kUnlimited;
  return finished;
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return Grants() ? std::malloc(bytes) : nullptr;
}
void* operator new(size_t bytes) {
  if (void* data = operator new(bytes, std::nothrow)) return data;
  throw std::bad_alloc();
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" {

int __real_posix_memalign(void** data, size_t alignment, size_t bytes);

int __wrap_posix_memalign(void** data, size_t alignment, size_t bytes) {
  return Grants() ? __real_posix_memalign(data, alignment, bytes) : ENOMEM;
}

void* __wrap_mmap(void* /*hint*/, size_t bytes, int /*access*/, int /*flags*/, int /*file*/,
                  off_t /*offset*/) {
  return Grants() ? std::calloc(bytes, 1) : MAP_FAILED;
}

void* __wrap_mremap(void* data, size_t bytes, size_t new_bytes, int /*flags*/) {
  if (!Grants()) return MAP_FAILED;
  void* grown = std::memcpy(std::calloc(new_bytes, 1), data, bytes);
  std::free(data);
  return grown;
}

int __wrap_munmap(void* data, size_t /*bytes*/) {
  std::free(data);
  return 0;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
