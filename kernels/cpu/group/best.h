// Keeps the best k of the rows that a query is offered.

#ifndef KERNELS_CPU_GROUP_BEST_H_
#define KERNELS_CPU_GROUP_BEST_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace tf_embeddingbag::cpu {

template <typename V>
struct Hit {
  // Whether it ranks before the other.
  bool operator<(const Hit& other) const {
    return score != other.score ? score > other.score : id < other.id;
  }

  V score;
  int64_t id;
};

// It gathers 2k hits and then drops the worse half. Unlike a heap, that takes constant time for
// each, even if every row is better than the one before.
template <typename V>
class Best {
 public:
  // `excluded` is sorted, and must outlast this.
  Best(int64_t k, const std::vector<int64_t>& excluded) : k_(k), excluded_(&excluded) {}

  // No lower score can be among the best.
  V threshold() const { return last_.score; }

  void Offer(Hit<V> hit) {
    if (!(hit < last_) || std::binary_search(excluded_->begin(), excluded_->end(), hit.id)) return;
    hits_.push_back(hit);
    if (size() == 2 * k_) KeepBest();
  }

  void Join(const Best& other) {
    hits_.insert(hits_.end(), other.hits_.begin(), other.hits_.end());
    KeepBest();
  }

  // Writes k of each, best first.
  void Finish(V* scores, int64_t* ids) {
    KeepBest();
    std::sort(hits_.begin(), hits_.end());
    for (int64_t i = 0; i < k_; ++i) {
      scores[i] = i < size() ? hits_[i].score : kNoScore;
      ids[i] = i < size() ? hits_[i].id : -1;
    }
  }

 private:
  static constexpr V kNoScore = -std::numeric_limits<V>::infinity();

  int64_t size() const { return static_cast<int64_t>(hits_.size()); }

  void KeepBest() {
    if (size() <= k_) return;
    std::nth_element(hits_.begin(), hits_.begin() + k_ - 1, hits_.end());
    hits_.resize(k_);
    last_ = hits_.back();
  }

  int64_t k_;
  const std::vector<int64_t>* excluded_;
  std::vector<Hit<V>> hits_;
  // A hit must rank before this one. At first all do, but those with a score of NaN or −∞.
  Hit<V> last_ = {kNoScore, std::numeric_limits<int64_t>::min()};
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_GROUP_BEST_H_
