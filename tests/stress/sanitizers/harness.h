// What the checks of the framework-free kernels share.

#ifndef TESTS_STRESS_SANITIZERS_HARNESS_H_
#define TESTS_STRESS_SANITIZERS_HARNESS_H_

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <type_traits>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"

namespace tf_embeddingbag::stress {

void CheckRuntime();
void CheckLookups();
void CheckSums();
void CheckRetrieval();
void CheckTables();

// Ends the process unless `holds`.
void Expect(bool holds, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// In [0, limit). For the main thread only.
int64_t Below(int64_t limit);

// Starts its threads anew for each call, so that only the call itself orders their work.
class RealThreads final : public cpu::Threads {
 public:
  explicit RealThreads(int count) : count_(count) {}

  int count() const override { return count_; }
  void Run(int64_t tasks, const std::function<void(int64_t)>& task) const override;

 private:
  int count_;
};

// Runs `action` while only its first `granted` allocations succeed. Returns whether it finished.
bool FinishesWithin(int64_t granted, const std::function<void()>& action);

template <typename T>
double Widen(T value) {
  return hwy::ConvertScalarTo<double>(value);
}

// Owns exactly its elements, so that a step past them is caught. They start as whole numbers from
// -4 to 4, which add up exactly.
template <typename T>
struct Array {
  Array(int64_t rows, int64_t width) : rows(rows), width(width), data(rows * width) {
    for (T& value : data) value = hwy::ConvertScalarTo<T>(static_cast<float>(Below(9) - 4));
  }

  Matrix<const T> in() const { return {data.data(), rows, width}; }
  Matrix<T> out() { return {data.data(), rows, width}; }
  double At(int64_t row, int64_t column) const { return Widen(data[row * width + column]); }

  int64_t rows;
  int64_t width;
  std::vector<T> data;
};

// Allows one rounding to T, and the error of a running sum of one task's terms. That follows the
// terms, so where they can cancel, `terms` says how large their partial sums get.
template <typename T>
void ExpectNear(const std::vector<T>& found, const std::vector<double>& expected, double terms = 4,
                const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  const double drift = cpu::kMaxTaskSize * (sizeof(T) == 8 ? 0x1p-53 : 0x1p-24);
  const double gap = std::is_same_v<T, cpu::BFloat16> ? 0x1p-7 : sizeof(T) == 2 ? 0x1p-10 : 0;
  Expect(found.size() == expected.size(), file, line);
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = std::abs(Widen(found[i]) - expected[i]);
    if (error <= drift * terms + (gap + drift) * std::abs(expected[i])) continue;
    std::fprintf(stderr, "Element %zu is %g, not %g.\n", i, Widen(found[i]), expected[i]);
    Expect(false, file, line);
  }
}

template <typename Visit>
void ForEachElementType(const Visit& visit) {
  visit(float{});
#ifndef EB_ONLY_FLOAT
  visit(double{});
  visit(cpu::Float16{});
  visit(cpu::BFloat16{});
#endif
}

}  // namespace tf_embeddingbag::stress

#endif  // TESTS_STRESS_SANITIZERS_HARNESS_H_
