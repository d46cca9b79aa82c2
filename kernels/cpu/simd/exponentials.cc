// Folds scores into running sums of exponentials. When a higher score comes, the sums so far are
// scaled down to it, so that no exponential overflows.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/simd/scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/exponentials.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
// clang-format off
#include "hwy/highway.h"
#include "hwy/contrib/math/math-inl.h"
// clang-format on
#include "kernels/cpu/simd/lanes-inl.h"
#include "kernels/cpu/simd/panels-inl.h"
#include "kernels/cpu/simd/scan-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// Highway's own gives 0 for NaN.
template <class D>
HWY_INLINE hn::Vec<D> Exponential(D d, hn::Vec<D> x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, x));
}

// Sets a row's score to −∞ for the held vectors that have its id. Usually there is none.
template <typename V>
HWY_INLINE void LeaveOut(int64_t id, const Vectors<V>& held, V* scores) {
  using D = hn::ScalableTag<int64_t>;
  const D d;
  const int64_t count = held.values.rows;
  auto found = hn::MaskFalse(d);
  int64_t lane = 0;
  for (; lane + kLanes<D> <= count; lane += kLanes<D>) {
    found = hn::Or(found, hn::Eq(hn::LoadU(d, held.ids + lane), hn::Set(d, id)));
  }
  for (lane = hn::AllFalse(d, found) ? lane : 0; lane < count; ++lane) {
    if (held.ids[lane] == id) scores[lane] = -std::numeric_limits<V>::infinity();
  }
}

template <typename V>
class Fold {
  using D = hn::ScalableTag<V>;

 public:
  explicit Fold(const Exponentials<V>& job)
      : job_(job),
        scan_(job.held.values),
        weights_(kTileRows, job.held.values.rows),
        memory_(job.sums.data ? job.sums.width * scan_.lanes() : 0),
        sums_{memory_.data(), job.sums.data ? job.sums.width : 0, scan_.lanes()} {
    std::fill_n(shifts_, kMaxHeld, -std::numeric_limits<V>::infinity());
    std::fill_n(sums_.data, sums_.rows * sums_.width, 0);
  }

  void AddTile(int64_t first) {
    const Matrix<const V> streamed = job_.streamed.values;
    const int64_t rows = std::min(kTileRows, streamed.rows - first);
    for (int64_t i = 0; i < rows; ++i) scan_.SetRow(i, streamed.Row(first + i));
    scan_.Expect(streamed, first + rows);
    const Matrix<V> scores = scan_.Score(rows);
    for (int64_t i = 0; i < rows; ++i) {
      LeaveOut(job_.streamed.ids[first + i], job_.held, scores.Row(i));
    }
    for (int64_t lane = 0; lane < scores.width; lane += kLanes<D>) AddLanes(scores, first, lane);
    if (job_.sums.data) scan_.AddRows(weights_, rows, sums_);
  }

  void Finish() const {
    const int64_t count = job_.held.values.rows;
    std::copy_n(shifts_, count, job_.shifts);
    std::copy_n(totals_, count, job_.totals);
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int64_t c = 0; c < sums_.rows; ++c) job_.sums.Row(lane)[c] = sums_.Row(c)[lane];
    }
  }

 private:
  HWY_INLINE void AddLanes(const Matrix<V> scores, int64_t first, int64_t lane) {
    const D d;
    const V* biases = job_.biases + first;
    const V* factors = job_.factors ? job_.factors + first : nullptr;
    const auto exponent = [=](int64_t i) HWY_ATTR {
      return hn::Add(hn::Load(d, scores.Row(i) + lane), hn::Set(d, biases[i]));
    };
    const auto before = hn::LoadU(d, shifts_ + lane);
    auto highest = before;
    for (int64_t i = 0; i < scores.rows; ++i) highest = hn::Max(exponent(i), highest);
    hn::StoreU(highest, d, shifts_ + lane);
    // While all exponents are −∞, any finite shift gives zeros.
    const auto shift = hn::Max(highest, hn::Set(d, std::numeric_limits<V>::lowest()));
    if (!hn::AllTrue(d, hn::Eq(before, highest)))
      Scale(Exponential(d, hn::Sub(before, shift)), lane);

    auto total = hn::Zero(d);
    V* weights = weights_.At(0, lane);
    for (int64_t i = 0; i < scores.rows; ++i, weights += Panels<V>::kWidth) {
      const auto p = Exponential(d, hn::Sub(exponent(i), shift));
      total = hn::Add(total, p);
      hn::Store(factors ? hn::Mul(p, hn::Set(d, factors[i])) : p, d, weights);
    }
    V each[kLanes<D>];
    hn::StoreU(total, d, each);
    for (int64_t i = 0; i < kLanes<D>; ++i) totals_[lane + i] += each[i];
  }

  void Scale(hn::Vec<D> factors, int64_t lane) {
    const D d;
    V each[kLanes<D>];
    hn::StoreU(factors, d, each);
    for (int64_t i = 0; i < kLanes<D>; ++i) totals_[lane + i] *= each[i];
    for (int64_t c = 0; c < sums_.rows; ++c) {
      hn::Store(hn::Mul(hn::Load(d, sums_.Row(c) + lane), factors), d, sums_.Row(c) + lane);
    }
  }

  const Exponentials<V>& job_;
  Scan<V> scan_;
  Panels<V> weights_;  // The tile's p × factor.
  Buffer<V> memory_;
  Matrix<V> sums_;  // Transposed, and without rows if they are not wanted.
  V shifts_[kMaxHeld];
  double totals_[kMaxHeld] = {};
};

template <typename V>
void SumExponentials(const Exponentials<V>& job) {
  Fold<V> fold(job);
  for (int64_t first = 0; first < job.streamed.values.rows; first += kTileRows) fold.AddTile(first);
  fold.Finish();
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename V>
void Exponentials<V>::Compute() const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SumExponentials<V>)(*this);
}

template struct Exponentials<float>;
template struct Exponentials<double>;

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
