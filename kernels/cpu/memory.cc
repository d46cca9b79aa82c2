#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <new>
#include <string>
#include <string_view>

namespace tf_embeddingbag::cpu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// Linux's MADV_HUGEPAGE and MADV_COLLAPSE. The C library's headers may be older than the kernel.
constexpr int kAdviseHuge = 14;
constexpr int kCollapse = 25;

// Whether the system and the user both allow huge pages. Collapsing would ignore the former.
bool HugePagesAreAllowed() {
  static const bool allowed = [] {
    std::string modes;
    std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
    const char* choice = std::getenv("TF_EMBEDDINGBAG_HUGE_PAGES");
    return !modes.empty() && modes.find("[never]") == std::string::npos &&
           (choice == nullptr || std::string_view(choice) != "0");
  }();
  return allowed;
}

// Advises on the huge pages that lie wholly within a buffer. If that fails, small pages serve.
void Advise(void* data, int64_t bytes, int advice) {
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePageBytes);
  const int64_t pages = (bytes - lead) / kHugePageBytes;
  if (pages > 0 && HugePagesAreAllowed()) {
    madvise(static_cast<char*>(data) + lead, pages * kHugePageBytes, advice);
  }
}

}  // namespace

void AdviseHugePages(void* data, int64_t bytes) { Advise(data, bytes, kAdviseHuge); }

void MoveToHugePages(void* data, int64_t bytes) {
  Advise(data, bytes, kAdviseHuge);
  Advise(data, bytes, kCollapse);
}

void* AllocateScratch(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* data = nullptr;
  if (posix_memalign(&data, kCacheLineBytes, bytes) != 0) throw std::bad_alloc();
  AdviseHugePages(data, bytes);
  return data;
}

}  // namespace tf_embeddingbag::cpu
