#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernels/cuda/runtime/cub.h"
#include "kernels/cuda/runtime/device.h"

namespace tf_embeddingbag::cuda {
namespace {

// A first call, without memory, asks how much the second needs.
template <typename Call>
void WithScratch(Device& device, const Call& call) {
  auto* const stream = static_cast<cudaStream_t>(device.stream());
  size_t bytes = 0;
  CheckCuda(call(nullptr, bytes, stream));
  CheckCuda(call(device.Scratch<char>(bytes + 1), bytes, stream));
}

}  // namespace

Pairs SortPairs(Pairs pairs, int64_t size, int bits, Device& device) {
  if (size == 0 || bits == 0) return pairs;
  cub::DoubleBuffer<uint64_t> keys(reinterpret_cast<uint64_t*>(pairs.keys),
                                   device.Scratch<uint64_t>(size));
  cub::DoubleBuffer<int32_t> positions(pairs.positions, device.Scratch<int32_t>(size));
  WithScratch(device, [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, positions,
                                           static_cast<int32_t>(size), 0, bits, stream);
  });
  return {reinterpret_cast<int64_t*>(keys.Current()), positions.Current()};
}

void AddUpInPlace(int32_t* values, int64_t size, Device& device) {
  if (size == 0) return;
  WithScratch(device, [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, static_cast<int32_t>(size),
                                         stream);
  });
}

}  // namespace tf_embeddingbag::cuda
