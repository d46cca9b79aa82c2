// Memory that grows without being copied.

#ifndef KERNELS_TABLE_PAGES_H_
#define KERNELS_TABLE_PAGES_H_

#include <cstdint>
#include <utility>

namespace tf_embeddingbag::dynamic {

// Zeroed pages, which take no memory until they are written. To grow, the system moves the pages to
// a larger range of addresses; the bytes on them stay where they are.
class Pages {
 public:
  Pages() = default;
  explicit Pages(int64_t bytes) { Reserve(bytes); }
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages();

  // Grows to at least `bytes`, which may change the address. Throws std::bad_alloc, unchanged.
  void Reserve(int64_t bytes);

  int64_t bytes() const { return bytes_; }

  template <typename T>
  T* As() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_PAGES_H_
