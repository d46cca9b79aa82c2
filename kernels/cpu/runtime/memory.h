// Scratch memory, and advice to the operating system about large buffers.

#ifndef KERNELS_CPU_RUNTIME_MEMORY_H_
#define KERNELS_CPU_RUNTIME_MEMORY_H_

#include <cstdint>
#include <memory>
#include <type_traits>

namespace tf_embeddingbag::cpu {

inline constexpr int64_t kCacheLineBytes = 64;
inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// Prefetches go into L2, not L1: a core keeps more of those requests in flight, and that number
// bounds every pass over a large table.
inline constexpr int kIntoL2 = 2;
[[gnu::always_inline]] inline void PrefetchLine(const void* address) {
  __builtin_prefetch(address, 0, kIntoL2);
}
[[gnu::always_inline]] inline void PrefetchForWriting(const void* address) {
  __builtin_prefetch(address, 1);
}

// Whether the system and the user both allow huge pages.
bool HugePagesAreAllowed();

// Asks for huge pages under a buffer that is about to be written for the first time. Faulting
// in a large buffer 4 KB at a time takes longer than computing what goes into it.
void AdviseHugePages(void* data, int64_t bytes);

// Moves a buffer that is in use onto huge pages, at the price of one copy; its addresses and
// contents stay. Does nothing before Linux 6.1, or where huge pages are turned off.
void MoveToHugePages(void* data, int64_t bytes);

// The TLB covers a smaller table on small pages.
inline constexpr int64_t kMinHugeTableBytes = 16 << 20;

// Call it at each use of a table that is known only by its address. One that keeps coming back is
// moved to huge pages.
void ConsiderHugePages(const void* table, int64_t bytes);

// Memory that starts on a cache line. Throws std::bad_alloc.
void* AllocateScratch(int64_t bytes);
void ReleaseScratch(void* data);

// The C library hands a large block back to the system, which then zeroes it anew at every step.
// So released blocks of these sizes are kept for reuse, up to kMaxRecycledBytes in all.
inline constexpr int64_t kMinRecycledBytes = 4 << 20;
inline constexpr int64_t kMaxRecycledBytes = 128 << 20;

// An array that, unlike std::vector, is not initialized.
template <typename T>
class Buffer {
 public:
  static_assert(std::is_trivially_copyable_v<T>);

  Buffer() = default;
  explicit Buffer(int64_t size)
      : data_(static_cast<T*>(AllocateScratch(size * static_cast<int64_t>(sizeof(T))))) {}

  T* data() const { return data_.get(); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  struct Free {
    void operator()(T* data) const { ReleaseScratch(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_MEMORY_H_
