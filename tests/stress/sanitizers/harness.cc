// Runs every check, once for each seed below the number that is its argument.

#include "tests/stress/sanitizers/harness.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <new>
#include <thread>
#include <vector>

#include "kernels/cpu/simd/targets.h"

namespace tf_embeddingbag::stress {
namespace {

int64_t seed = 0;
uint64_t random_state = 0;

}  // namespace

void Expect(bool holds, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed with seed %d\n", file, line, static_cast<int>(seed));
  std::abort();
}

int64_t Below(int64_t limit) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return static_cast<int64_t>((random_state ^ random_state >> 32) % limit);
}

void RealThreads::Run(int64_t tasks, const std::function<void(int64_t)>& task) const {
  const int64_t workers = std::min<int64_t>(count_, tasks);
  std::atomic<bool> out_of_memory = false;
  // Dealt in turn, so that neighbouring tasks are always on different threads.
  const auto work = [&](int64_t worker) {
    try {
      for (int64_t i = worker; i < tasks; i += workers) task(i);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  std::vector<std::thread> helpers;
  for (int64_t worker = 1; worker < workers; ++worker) helpers.emplace_back(work, worker);
  work(0);
  for (std::thread& helper : helpers) helper.join();
  if (out_of_memory) throw std::bad_alloc();
}

}  // namespace tf_embeddingbag::stress

int main(int count, char** arguments) {
  namespace stress = tf_embeddingbag::stress;
  const int64_t seeds = count > 1 ? std::strtol(arguments[1], nullptr, 10) : 1;
  for (; stress::seed < seeds; ++stress::seed) {
    stress::random_state = stress::seed;
    stress::CheckRuntime();
    stress::CheckLookups();
    stress::CheckSums();
    stress::CheckRetrieval();
    stress::CheckTables();
  }
  std::printf("%s: clean on %s, seeds: %d\n", arguments[0], tf_embeddingbag::cpu::TargetInUse(),
              static_cast<int>(seeds));
}
