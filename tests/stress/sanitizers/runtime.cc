// What stands between a framework and the kernels: jobs on a pool, and the check of row splits.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <new>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/pool.h"
#include "tests/stress/sanitizers/harness.h"

namespace tf_embeddingbag::stress {
namespace {

// In turn, a helper starts at once, starts only when the pool ends, or cannot be scheduled.
class UnreliablePool final : public cpu::PoolThreads {
 public:
  ~UnreliablePool() override {
    for (std::thread& helper : started_) helper.join();
    for (const auto& work : late_) work();
  }

  int count() const override { return 4; }

 private:
  void Schedule(std::function<void()> work) const override {
    const int turn = turns_++ % 5;
    if (turn == 4) throw std::bad_alloc();
    if (turn == 3) return late_.push_back(std::move(work));
    started_.emplace_back(std::move(work));
  }

  mutable int turns_ = 0;
  mutable std::vector<std::thread> started_;
  mutable std::vector<std::function<void()>> late_;
};

void CheckJobs() {
  const UnreliablePool pool;
  for (int job = 0; job < 60; ++job) {
    std::vector<int> runs(Below(200));
    const auto tasks = static_cast<int64_t>(runs.size());
    const int64_t failing = job % 4 == 0 && tasks > 0 ? Below(tasks) : -1;
    bool finished = true;
    try {
      pool.Run(tasks, [&](int64_t task) {
        if (task == failing) throw std::bad_alloc();
        // Long enough that the caller stops spinning, and sleeps.
        if (task % 64 == 63) std::this_thread::sleep_for(std::chrono::microseconds(300));
        ++runs[task];
      });
    } catch (const std::bad_alloc&) {
      finished = false;
    }
    Expect(finished == (failing < 0));
    Expect(!finished || std::count(runs.begin(), runs.end(), 1) == tasks);
  }
}

void CheckSplits() {
  const auto error_in = [](const std::vector<int64_t>& offsets, int64_t positions) {
    return Splits::Ragged(offsets.size() - 1, offsets.data()).FindError(positions);
  };
  Expect(!error_in({0}, 0) && !error_in({0, 0, 2, 5}, 5) && !Splits::Uniform(2, 3).FindError(6));
  Expect(error_in({1, 5}, 5) == 0 && error_in({0}, 5) == 0);
  Expect(error_in({0, 3, 2, 5}, 5) == 2 && error_in({0, -1, 5}, 5) == 1);
  Expect(error_in({0, 2, 4}, 5) == 2 && error_in({0, 2, 6}, 5) == 2);
}

}  // namespace

void CheckRuntime() {
  CheckJobs();
  CheckSplits();
}

}  // namespace tf_embeddingbag::stress
