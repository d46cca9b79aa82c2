#include "kernels/cpu/runtime/memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>

namespace tf_embeddingbag::cpu {
namespace {

// Linux's MADV_HUGEPAGE and MADV_COLLAPSE. The C library's headers may be older than the kernel.
constexpr int kAdviseHuge = 14;
constexpr int kCollapse = 25;

// Advises on the huge pages that lie wholly within a buffer. If that fails, small pages serve.
void Advise(void* data, int64_t bytes, int advice) {
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePageBytes);
  const int64_t pages = (bytes - lead) / kHugePageBytes;
  if (pages > 0 && HugePagesAreAllowed()) {
    madvise(static_cast<char*>(data) + lead, pages * kHugePageBytes, advice);
  }
}

int64_t SizeOf(void* block) { return static_cast<int64_t>(malloc_usable_size(block)); }

class Recycler {
 public:
  // A block that is large enough and not twice as large, or null.
  void* Take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    for (void*& block : blocks_) {
      if (SizeOf(block) >= bytes && SizeOf(block) < 2 * bytes) return std::exchange(block, nullptr);
    }
    return nullptr;
  }

  void Keep(void* newest) {
    const std::scoped_lock lock(mutex_);
    auto* gap = std::find(blocks_.begin(), blocks_.end() - 1, nullptr);
    std::free(std::exchange(*gap, newest));
    std::rotate(blocks_.begin(), gap, gap + 1);
    int64_t total = 0;
    for (void*& block : blocks_) {
      total += SizeOf(block);
      if (total > kMaxRecycledBytes) std::free(std::exchange(block, nullptr));
    }
  }

 private:
  std::mutex mutex_;
  std::array<void*, 8> blocks_{};  // Newest first.
};

bool IsRecycled(int64_t bytes) { return bytes >= kMinRecycledBytes && bytes <= kMaxRecycledBytes; }

Recycler& TheRecycler() {
  static auto* const recycler = new Recycler;
  return *recycler;
}

}  // namespace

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

void AdviseHugePages(void* data, int64_t bytes) { Advise(data, bytes, kAdviseHuge); }

void MoveToHugePages(void* data, int64_t bytes) {
  Advise(data, bytes, kAdviseHuge);
  Advise(data, bytes, kCollapse);
}

void ConsiderHugePages(const void* table, int64_t bytes) {
  // Another buffer may come to have the same address, perhaps at every step. So each move waits for
  // this many times as many uses as the last.
  constexpr int64_t kPatience = 4;
  constexpr size_t kMaxRecords = 4096;
  struct Record {
    int64_t uses = 0;
    int64_t due = kPatience;
  };
  static auto* const mutex = new std::mutex;
  static auto* const records = new std::map<std::pair<const void*, int64_t>, Record>;
  if (bytes < kMinHugeTableBytes) return;
  {
    const std::scoped_lock lock(*mutex);
    if (records->size() > kMaxRecords) records->clear();
    Record& record = (*records)[{table, bytes}];
    if (++record.uses < record.due) return;
    record.due *= kPatience;
  }
  MoveToHugePages(const_cast<void*>(table), bytes);
}

void* AllocateScratch(int64_t bytes) {
  if (bytes == 0) return nullptr;
  if (IsRecycled(bytes)) {
    if (void* recycled = TheRecycler().Take(bytes)) return recycled;
    bytes += bytes / 8;  // The next batch may be a little larger.
  }
  void* data = nullptr;
  if (posix_memalign(&data, kCacheLineBytes, bytes) != 0) throw std::bad_alloc();
  AdviseHugePages(data, bytes);
  return data;
}

void ReleaseScratch(void* data) {
  if (!IsRecycled(SizeOf(data))) return std::free(data);
  TheRecycler().Keep(data);
}

}  // namespace tf_embeddingbag::cpu
