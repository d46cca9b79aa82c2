#include "kernels/table/pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::dynamic {

Pages::~Pages() {
  if (data_) munmap(data_, bytes_);
}

void Pages::Reserve(int64_t bytes) {
  if (bytes <= bytes_) return;
  // Linux aligns a range to huge pages only if it is a whole number of them.
  const bool is_huge = bytes >= cpu::kHugePageBytes;
  if (is_huge) bytes = cpu::CeilDiv(bytes, cpu::kHugePageBytes) * cpu::kHugePageBytes;
  void* grown =
      data_ ? mremap(data_, bytes_, bytes, MREMAP_MAYMOVE)
            : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (grown == MAP_FAILED) throw std::bad_alloc();
  data_ = grown;
  bytes_ = bytes;
  // For all of it: advice on a part would split the range, and mremap takes only a whole one.
  if (is_huge && cpu::HugePagesAreAllowed()) madvise(data_, bytes_, MADV_HUGEPAGE);
}

}  // namespace tf_embeddingbag::dynamic
