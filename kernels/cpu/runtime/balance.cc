#include "kernels/cpu/runtime/balance.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {
namespace {

// Less than this is done before another thread has woken.
constexpr double kMinCostPerThread = 256 << 10;

class OneThread final : public Threads {
 public:
  int count() const override { return 1; }

  void Run(int64_t tasks, const std::function<void(int64_t)>& task) const override {
    for (int64_t i = 0; i < tasks; ++i) task(i);
  }
};

}  // namespace

void RunBalanced(const std::vector<double>& costs, const Threads& threads,
                 const std::function<void(int job, const Threads& threads)>& run) {
  const auto jobs = static_cast<int>(costs.size());
  if (jobs == 1) return run(0, threads);

  // The largest go first, so that the small ones even out the end.
  std::vector<int> order(jobs);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return costs[a] > costs[b]; });

  const double total = std::accumulate(costs.begin(), costs.end(), 0.0);
  const auto workers = static_cast<int>(
      std::min<double>(std::min(jobs, threads.count()), 1 + total / kMinCostPerThread));
  // A job above half of a thread's share could keep the others waiting, so they may help with it.
  const double large = std::max(kMinCostPerThread, total / (2 * threads.count()));
  const OneThread alone;
  std::atomic<int> next = 0;
  threads.Run(workers, [&](int64_t /*worker*/) {
    for (int turn = next++; turn < jobs; turn = next++) {
      const int job = order[turn];
      run(job, costs[job] > large ? threads : alone);
    }
  });
}

}  // namespace tf_embeddingbag::cpu
