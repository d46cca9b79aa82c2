#include "kernels/cuda/group/gather.h"

#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/cuda/runtime/lanes.h"
#include "kernels/cuda/runtime/launch.h"

namespace tf_embeddingbag::cuda {
namespace {

template <typename Word>
struct GatherWords {
  EB_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / width;
    to[i] = from[order[row] * width + (i - row * width)];
  }

  int64_t threads;
  int64_t width;
  Ids order;
  const Word* from;
  Word* to;
};

}  // namespace

void GatherRows(const void* from, int64_t row_bytes, Ids order, int64_t count, void* to,
                Device& device) {
  const auto gather_as = [&](auto word) {
    using Word = decltype(word);
    const int64_t width = row_bytes / sizeof(Word);
    Launch(GatherWords<Word>{count * width, width, order, static_cast<const Word*>(from),
                             static_cast<Word*>(to)},
           device);
  };
  const uintptr_t alignment =
      reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | row_bytes;
  if (alignment % kLoadBytes == 0) return gather_as(Lanes<uint32_t, 4>{});
  if (alignment % sizeof(uint32_t) == 0) return gather_as(uint32_t{});
  gather_as(uint16_t{});
}

void WidenIds(Ids ids, int64_t count, int64_t* to, Device& device) {
  ForEach(count, device, [=] EB_THREAD(int64_t i) { to[i] = ids[i]; });
}

}  // namespace tf_embeddingbag::cuda
