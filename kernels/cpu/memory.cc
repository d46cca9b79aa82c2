#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

namespace tf_embeddingbag::cpu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

}  // namespace

void AdviseHugePages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePageBytes);
  const int64_t pages = (bytes - lead) / kHugePageBytes;
  // Only advice: where it is refused, small pages serve.
  if (pages > 0) madvise(static_cast<char*>(data) + lead, pages * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

void* AllocateScratch(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* data = nullptr;
  if (posix_memalign(&data, kCacheLineBytes, bytes) != 0) throw std::bad_alloc();
  AdviseHugePages(data, bytes);
  return data;
}

}  // namespace tf_embeddingbag::cpu
