// The lookups that share a table, as one lookup with the sum of their gradients.

#ifndef KERNELS_CPU_UPDATE_JOINED_BAGS_H_
#define KERNELS_CPU_UPDATE_JOINED_BAGS_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>
#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// Its bags are those of all uses, without what they leave out, and with their divisors worked into
// the weights. Together the uses have at most kMaxCount ids, and as many bags.
template <typename V>
class JoinedBags {
 public:
  // filter_of(pooling) gives an IdFilter or a KeyFilter. An id that is an error is left out too.
  template <typename FilterOf>
  JoinedBags(const std::vector<Use<V>>& uses, const FilterOf& filter_of, const Threads& threads)
      : first_bag_(uses.size() + 1), first_id_(uses.size() + 1), width_(uses[0].upstream.width) {
    threads.Run(uses.size(), [&](int64_t i) {
      first_bag_[i + 1] = uses[i].bags.splits.groups();
      first_id_[i + 1] = CountKept(uses[i], filter_of(uses[i].pooling));
    });
    std::partial_sum(first_bag_.begin(), first_bag_.end(), first_bag_.begin());
    std::partial_sum(first_id_.begin(), first_id_.end(), first_id_.begin());
    splits_ = Buffer<int64_t>(first_bag_.back() + 1);
    ids_ = Buffer<int64_t>(first_id_.back());
    weights_ = Buffer<V>(first_id_.back());
    upstream_ = Buffer<V>(first_bag_.back() * width_);
    splits_[0] = 0;
    threads.Run(uses.size(), [&](int64_t i) { Copy(uses[i], filter_of(uses[i].pooling), i); });
  }

  Use<V> use() const {
    const int64_t bags = first_bag_.back();
    return {{Splits::Ragged(bags, splits_.data()), Ids(ids_.data()), weights_.data()},
            Pooling(),
            {upstream_.data(), bags, width_}};
  }

 private:
  template <typename Filter>
  static V DivisorOf(const Use<V>& use, int64_t bag, Filter filter) {
    return use.pooling.Divides() ? Divisor(use.pooling.combiner, use.bags, bag, filter) : 1;
  }

  // A bag with a zero divisor has no gradient. Its keys are trained all the same, with zeros.
  template <typename Filter>
  static bool Counts(V divisor) {
    return divisor != 0 || std::is_same_v<Filter, KeyFilter>;
  }

  template <typename Filter>
  static int64_t CountKept(const Use<V> use, const Filter filter) {
    int64_t kept = 0;
    for (int64_t bag = 0; bag < use.bags.splits.groups(); ++bag) {
      if (!Counts<Filter>(DivisorOf(use, bag, filter))) continue;
      for (int64_t i = use.bags.splits[bag], end = use.bags.splits[bag + 1]; i < end; ++i) {
        kept += filter.Keeps(use.bags.ids[i]);
      }
    }
    return kept;
  }

  template <typename Filter>
  void Copy(const Use<V> use, const Filter filter, int64_t index) const {
    const Matrix<V> upstream{upstream_.data() + first_bag_[index] * width_, 0, width_};
    std::copy_n(use.upstream.data, use.bags.splits.groups() * width_, upstream.data);
    int64_t next = first_id_[index];
    const int64_t last = first_id_[index + 1];
    for (int64_t bag = 0; bag < use.bags.splits.groups(); ++bag) {
      const V divisor = DivisorOf(use, bag, filter);
      if (divisor == 0) std::fill_n(upstream.Row(bag), width_, 0);
      const int64_t end = Counts<Filter>(divisor) ? use.bags.splits[bag + 1] : 0;
      // Always write, and advance only past what is kept: padding costs no mispredicted branch.
      for (int64_t i = use.bags.splits[bag]; i < end && next < last; ++i) {
        ids_[next] = use.bags.ids[i];
        weights_[next] = divisor == 0 ? 0 : use.bags.WeightAt(i) / divisor;
        next += filter.Keeps(use.bags.ids[i]);
      }
      splits_[first_bag_[index] + bag + 1] = next;
    }
  }

  std::vector<int64_t> first_bag_;  // Of each use, and then the number of all.
  std::vector<int64_t> first_id_;
  int64_t width_;
  Buffer<int64_t> splits_;
  Buffer<int64_t> ids_;
  Buffer<V> weights_;
  Buffer<V> upstream_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_UPDATE_JOINED_BAGS_H_
