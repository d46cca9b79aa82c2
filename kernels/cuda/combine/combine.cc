#include "kernels/cuda/combine/combine.h"

#include <cstdint>
#include <type_traits>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cuda/combine/reduce.h"
#include "kernels/cuda/runtime/lanes.h"

namespace tf_embeddingbag::cuda {
namespace {

// What the reductions over rows share. reduce.h describes their members.
template <typename T, int kLanes>
struct RowReduction {
  using V = Accumulator<T>;
  using Reader = RowReader<T, kLanes>;
  using Operand = typename Reader::Chunk;
  static constexpr int kEnoughBlocks = 0;

  struct Term {
    int64_t row;  // Negative if the entry is left out.
    V weight;
  };

  explicit RowReduction(const Combination<T>& job)
      : reader(job.table, job.layout),
        ids(job.ids),
        weights(job.weights),
        filter(job.pooling, job.table.rows),
        to(job.to),
        chunks(reader.width() / kLanes) {}

  EB_HOST_DEVICE Term Locate(int64_t position) const {
    const int64_t id = ids[position];
    return {filter.Keeps(id) ? id : -1, weights ? weights[position] : V{1}};
  }

  EB_HOST_DEVICE Operand Read(const Term& term, int64_t chunk) const {
    return term.row >= 0 ? reader.Read(term.row, chunk * kLanes) : Operand{};
  }

  EB_HOST_DEVICE int64_t Offset(int64_t row, int64_t chunk) const {
    return row * reader.width() + chunk * kLanes;
  }

  EB_HOST_DEVICE void WriteRow(Lanes<V, kLanes> values, int64_t group, int64_t chunk) const {
    if (to.unrounded) return Store(values, to.unrounded + Offset(group, chunk));
    if (to.divisors) {
      const V divisor = to.divisors[group];
      for (V& value : values.at) value = divisor == 0 ? 0 : value / divisor;
    }
    Lanes<Output<T>, kLanes> rounded;
    for (int i = 0; i < kLanes; ++i) rounded.at[i] = Narrow<Output<T>>(values.at[i]);
    Store(rounded, to.rows + Offset(to.targets ? to.targets[group] : group, chunk));
  }

  Reader reader;
  Ids ids;
  const V* weights;
  IdFilter filter;
  Destination<Output<T>> to;
  int64_t chunks;
};

template <typename T, int kLanes, typename Base = RowReduction<T, kLanes>>
struct Sum : Base {
  using Base::Base;

  struct State {
    EB_HOST_DEVICE void Join(const State later) {
      for (int i = 0; i < kLanes; ++i) sums.at[i] += later.sums.at[i];
    }

    Lanes<Accumulator<T>, kLanes> sums = {};
  };

  EB_HOST_DEVICE void Add(State& state, const typename Base::Term& term,
                          const typename Base::Operand& row, int64_t /*position*/) const {
    if (term.row < 0) return;
    for (int i = 0; i < kLanes; ++i) state.sums.at[i] += term.weight * Base::Reader::Value(row, i);
  }

  EB_HOST_DEVICE void Write(const State& state, int64_t group, int64_t chunk) const {
    this->WriteRow(state.sums, group, chunk);
  }
};

template <typename T, int kLanes, typename Base = RowReduction<T, kLanes>>
struct Max : Base {
  using Base::Base;
  static constexpr int kEnoughBlocks = 2;

  struct State {
    EB_HOST_DEVICE State() : values() {
      for (int32_t& winner : winners.at) winner = kNoWinner;
    }

    EB_HOST_DEVICE void Challenge(int lane, Accumulator<T> value, int32_t position) {
      if (winners.at[lane] != kNoWinner && !Beats(value, values.at[lane])) return;
      values.at[lane] = value;
      winners.at[lane] = position;
    }

    EB_HOST_DEVICE void Join(const State later) {
      if (later.winners.at[0] == kNoWinner) return;
      for (int i = 0; i < kLanes; ++i) Challenge(i, later.values.at[i], later.winners.at[i]);
    }

    Lanes<Accumulator<T>, kLanes> values;
    Lanes<int32_t, kLanes> winners;
  };

  EB_HOST_DEVICE void Add(State& state, const typename Base::Term& term,
                          const typename Base::Operand& row, int64_t position) const {
    if (term.row < 0) return;
    for (int i = 0; i < kLanes; ++i) {
      state.Challenge(i, term.weight * Base::Reader::Value(row, i), static_cast<int32_t>(position));
    }
  }

  EB_HOST_DEVICE void Write(const State& state, int64_t group, int64_t chunk) const {
    this->WriteRow(state.values, group, chunk);
    if (this->to.argmax) Store(state.winners, this->to.argmax + this->Offset(group, chunk));
  }
};

template <typename T, int kLanes, typename Base = Sum<T, kLanes>>
struct SumOfWinners : Base {
  struct Operand {
    Lanes<T, kLanes> row;
    Lanes<int32_t, kLanes> winners;
  };

  explicit SumOfWinners(const Combination<T>& job)
      : Base(job), winners(job.winners), positions(job.positions) {}

  // A backward pass has dropped the entries that are left out.
  EB_HOST_DEVICE Operand Read(const typename Base::Term& term, int64_t chunk) const {
    return {Base::Read(term, chunk), Load<kLanes>(winners + this->Offset(term.row, chunk))};
  }

  EB_HOST_DEVICE void Add(typename Base::State& state, const typename Base::Term& term,
                          const Operand& operand, int64_t position) const {
    const int32_t own = positions[position];
    for (int i = 0; i < kLanes; ++i) {
      if (operand.winners.at[i] == own) state.sums.at[i] += term.weight * Widen(operand.row.at[i]);
    }
  }

  const int32_t* winners;
  const int32_t* positions;
};

// Runs the jobs that have one reducer.
template <typename Wide, typename OneColumn, typename T>
void RunThose(Reducer reducer, const std::vector<Combination<T>>& jobs, Device& device) {
  Reductions<Wide> wide(device);
  Reductions<OneColumn> narrow(device);
  for (const Combination<T>& job : jobs) {
    if (job.reducer != reducer) continue;
    if (Wide::Reader::Suits(job.table, job.layout) &&
        AreAligned(job.to.rows, job.to.unrounded, job.to.argmax, job.winners)) {
      wide.Add(Wide(job), job.ranges);
    } else {
      narrow.Add(OneColumn(job), job.ranges);
    }
  }
  wide.Run();
  narrow.Run();
}

}  // namespace

template <typename T>
void Combine<T>::Run(const std::vector<Combination<T>>& combinations, Device& device) {
  constexpr int kWide = kMaxLanes<T>;
  RunThose<Sum<T, kWide>, Sum<T, 1>>(Reducer::kSum, combinations, device);
  RunThose<Max<T, kWide>, Max<T, 1>>(Reducer::kMax, combinations, device);
  if constexpr (!std::is_same_v<T, int8_t>) {
    RunThose<SumOfWinners<T, kWide>, SumOfWinners<T, 1>>(Reducer::kSumOfWinners, combinations,
                                                         device);
  }
}

EB_INSTANTIATE_FOR_CUDA_TYPES(Combine);
template struct Combine<int8_t>;

}  // namespace tf_embeddingbag::cuda
