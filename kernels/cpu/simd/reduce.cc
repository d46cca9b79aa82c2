// The loop at the heart of both passes: reduce each group of rows in registers, and write once.

#include <algorithm>
#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/reduce.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// A pass prefetches its own columns, so that memory is never idle. But it takes at least this much
// of a row, because memory serves long runs faster.
constexpr int64_t kMinStripeBytes = 256;
// A wide row goes in passes of this many vectors, even where a few of them spill from registers.
constexpr int kWideVectors = 16;
// Half of the vector registers.
constexpr int kAccumulators = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 16 : 8;

// A reducer folds one vector's worth of columns. Its State lives in registers, and has a
// written-out constructor because GCC would compile an implicit one for the baseline instruction
// set.
struct SumReducer {
  static constexpr int kMaxVectors = kAccumulators;

  template <class D>
  struct State {
    State() : value(hn::Zero(D())) {}
    hn::Vec<D> value;
  };

  template <class D>
  HWY_INLINE void Add(State<D>& state, hn::Vec<D> weight, hn::Vec<D> row, int /*entry*/,
                      int64_t /*column*/) const {
    state.value = hn::MulAdd(weight, row, state.value);
  }

  template <class D>
  HWY_INLINE void Close(State<D>& /*state*/, int64_t /*offset*/) const {}
};

struct WinnerSumReducer : SumReducer {
  static constexpr int kMaxVectors = 4;

  template <class D>
  HWY_INLINE void Add(State<D>& state, hn::Vec<D> weight, hn::Vec<D> row, int entry,
                      int64_t column) const {
    const auto won = WonBy(D(), positions[entry], winners[entry] + column);
    state.value = hn::IfThenElse(won, hn::MulAdd(weight, row, state.value), state.value);
  }

  Winners winners;
  const int32_t* positions;
};

struct MaxReducer {
  static constexpr int kMaxVectors = 4;

  template <class D>
  struct State {
    State() : value(hn::Zero(D())), winner(hn::Set(hn::RebindToSigned<D>(), kNoWinner)) {}
    hn::Vec<D> value;
    hn::Vec<hn::RebindToSigned<D>> winner;
  };

  // The vector form of Beats(), in which the first entry always wins.
  template <class D>
  HWY_INLINE void Add(State<D>& state, hn::Vec<D> weight, hn::Vec<D> row, int entry,
                      int64_t /*column*/) const {
    const hn::RebindToSigned<D> integers;
    const auto value = hn::Mul(weight, row);
    const auto loses = hn::Or(hn::Le(value, state.value), hn::IsNaN(state.value));
    const auto stays = hn::AndNot(hn::RebindMask(D(), hn::IsNegative(state.winner)), loses);
    state.value = hn::IfThenElse(stays, state.value, value);
    state.winner = hn::IfThenElse(hn::RebindMask(integers, stays), state.winner,
                                  hn::Set(integers, positions[entry]));
  }

  template <class D>
  HWY_INLINE void Close(State<D>& state, int64_t offset) const {
    Write(hn::RebindToSigned<D>(), state.winner, argmax + offset);
  }

  const int32_t* positions;
  int32_t* argmax;
};

// Reduces kVectors vectors of columns, from `first` on, for every group. A last vector that would
// pass the end of the row is moved back to overlap the one before it, so no width needs masks.
template <class D, int kVectors, typename T, class Entries, class Reducer>
HWY_NOINLINE void ReduceColumns(const Entries entries, const Reducer reducer,
                                const Destination<T> to, const int64_t first) {
  const D d;
  const Worklist<T>& list = entries.list;
  const int64_t width = list.width;
  const int64_t last = std::min((kVectors - 1) * kLanes<D>, width - kLanes<D> - first);
  const auto offset = [=](int vector) {
    return vector == kVectors - 1 ? last : vector * kLanes<D>;
  };
  const auto column = [=](int vector) { return first + offset(vector); };

  constexpr int64_t kStripe = std::max<int64_t>(kMinStripeBytes / sizeof(T), kVectors * kLanes<D>);
  using Prefetcher = RowPrefetcher<kVectors * kLanes<D> * sizeof(T)>;
  const Prefetcher prefetch(std::min(kStripe, width - first) * int64_t{sizeof(T)});
  const int prefetch_end = list.prefetch && first % kStripe == 0 ? list.size() : 0;
  for (int entry = 0; entry < std::min(Prefetcher::kDistance, prefetch_end); ++entry) {
    prefetch(entries.Row(entry) + first);
  }

  for (int64_t group = 0, entry = 0; group < list.groups; ++group) {
    typename Reducer::template State<D> states[kVectors];
    for (const int end = list.splits[group + 1]; entry < end; ++entry) {
      if (HWY_LIKELY(entry < prefetch_end - Prefetcher::kDistance)) {
        prefetch(entries.Row(entry + Prefetcher::kDistance) + first);
      }
      const T* row = entries.Row(entry) + first;
      const auto weight = hn::Set(d, entries.Weight(entry));
      HWY_UNROLL(16)
      for (int v = 0; v < kVectors; ++v) {
        reducer.Add(states[v], weight, Read(d, row + offset(v)), entry, column(v));
      }
    }

    const int64_t target = to.targets ? to.targets[group] : group;
    HWY_UNROLL(16)
    for (int v = 0; v < kVectors; ++v) reducer.Close(states[v], group * width + column(v));
    if (to.unfinished) {
      Accumulator<T>* sums = to.unfinished + group * width + first;
      HWY_UNROLL(16)
      for (int v = 0; v < kVectors; ++v) Write(d, states[v].value, sums + offset(v));
      continue;
    }
    if (to.divisors) {
      HWY_UNROLL(16)
      for (auto& state : states) state.value = Divide(d, state.value, to.divisors[group]);
    }
    T* output = to.rows + target * width + first;
    HWY_UNROLL(16)
    for (int v = 0; v < kVectors; ++v) Write(d, states[v].value, output + offset(v));
  }
}

// Calls ReduceColumns with as many vectors as the remaining columns need, up to kVectors.
template <class D, int kVectors, typename T, class Entries, class Reducer>
void ReduceBlock(const Entries& entries, const Reducer& reducer, const Destination<T>& to,
                 int64_t first) {
  if constexpr (kVectors > 1) {
    if (entries.list.width - first <= (kVectors - 1) * kLanes<D>) {
      return ReduceBlock<D, kVectors - 1>(entries, reducer, to, first);
    }
  }
  ReduceColumns<D, kVectors>(entries, reducer, to, first);
}

// Walks the row in blocks, with the widest vectors that it can fill.
template <class D, int kVectors, typename T, class Entries, class Reducer>
void ReduceRows(const Entries& entries, const Reducer& reducer, const Destination<T>& to) {
  if constexpr (kLanes<D> > 1) {
    if (entries.list.width < kLanes<D>) {
      return ReduceRows<hn::CappedTag<hn::TFromD<D>, kLanes<D> / 2>, 2>(entries, reducer, to);
    }
  }
  int64_t first = 0;
  if constexpr (kVectors == kAccumulators && kVectors < kWideVectors) {
    for (; entries.list.width - first > (kWideVectors - 1) * kLanes<D>;
         first += kWideVectors * kLanes<D>) {
      ReduceColumns<D, kWideVectors>(entries, reducer, to, first);
    }
  }
  for (; first < entries.list.width; first += kVectors * kLanes<D>) {
    ReduceBlock<D, kVectors>(entries, reducer, to, first);
  }
}

template <typename T, class Entries, class Reducer>
void ReduceWith(const Entries& entries, const Reducer& reducer, const Destination<T>& to) {
  ReduceRows<hn::ScalableTag<Accumulator<T>>, Reducer::kMaxVectors>(entries, reducer, to);
}

template <typename T>
void SumGroups(const Worklist<T>& list, Winners winners, const Destination<T>& to) {
  if (winners)
    return ReduceWith(Listed<T>{list}, WinnerSumReducer{{}, winners, list.positions}, to);
  ReduceWith(Listed<T>{list}, SumReducer{}, to);
}

template <typename T>
bool SumBags(const Lookup<T>& lookup, const Task& task, const Destination<T>& to) {
  return WithEntriesInPlace(lookup, task, [&](const InPlace<T>& entries) HWY_ATTR {
    ReduceWith(entries, SumReducer{}, to);
  });
}

template <typename T>
void MaxGroups(const Worklist<T>& list, const Destination<T>& to, int32_t* argmax) {
  ReduceWith(Listed<T>{list}, MaxReducer{list.positions, argmax}, to);
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename T>
void Reduce<T>::Sum(const Worklist<T>& list, Winners winners, const Destination<T>& destination) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SumGroups<T>)(list, winners, destination);
}

template <typename T>
bool Reduce<T>::SumInPlace(const Lookup<T>& lookup, const Task& task,
                           const Destination<T>& destination) {
  HWY_EXPORT_T(Targets, SumBags<T>);
  return HWY_DYNAMIC_DISPATCH_T(Targets)(lookup, task, destination);
}

template <typename T>
void Reduce<T>::Max(const Worklist<T>& list, const Destination<T>& destination, int32_t* argmax) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MaxGroups<T>)(list, destination, argmax);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Reduce);

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE
