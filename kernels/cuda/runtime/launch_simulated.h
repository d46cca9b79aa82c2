// Runs a grid on the host, for tests: every thread of every block, one at a time in a shuffled
// order.

#ifndef KERNELS_CUDA_RUNTIME_LAUNCH_SIMULATED_H_
#define KERNELS_CUDA_RUNTIME_LAUNCH_SIMULATED_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/grid.h"

namespace tf_embeddingbag::cuda {

// Each call gives another order, so a result that depends on it does not repeat.
inline std::vector<int32_t> Shuffled(int32_t count) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat in the next process.
  thread_local std::minstd_rand random;
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

// Joins the parts in the order of a warp's shuffles.
template <typename Body>
void RunTeam(const Body& body, int64_t team, const std::vector<int32_t>& lanes) {
  typename Body::Part parts[kWarpSize];
  for (const int lane : lanes) parts[lane] = body.Share(team, lane);
  for (int distance = body.teams.size / 2; distance > 0; distance /= 2) {
    for (const int lane : lanes) {
      if (lane & distance) continue;
      const auto own = parts[lane];
      parts[lane].Join(parts[lane ^ distance]);
      parts[lane ^ distance].Join(own);
    }
  }
  for (const int lane : lanes) body.Finish(team, lane, parts[lane]);
}

template <typename Body, int kCapacity>
void RunGrid(const Grid<Body, kCapacity>& grid, Device& /*device*/) {
  const std::vector<int32_t> threads = Shuffled(kBlockSize);
  for (const int32_t block : Shuffled(grid.blocks())) {
    for (const int32_t thread : threads) {
      const auto place = grid.Locate(block, thread);
      const Body& body = place.body;
      if constexpr (kHasTeams<Body>) {
        const int64_t team = place.thread / body.teams.size;
        if (place.thread % body.teams.size == 0 && team < body.teams.count) {
          RunTeam(body, team, Shuffled(body.teams.size));
        }
      } else if (place.thread < body.threads) {
        body(place.thread);
      }
    }
  }
}

inline void RaiseTo(uint64_t* largest, uint64_t value) { *largest = std::max(*largest, value); }

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_RUNTIME_LAUNCH_SIMULATED_H_
