// Reduces each group of positions, with a thread for each group and chunk of columns. So narrow
// rows share a warp, and wide ones are read by several.
//
// One thread would take too long over a hot row or a giant bag. Positions are therefore cut into
// aligned windows of 32, those into windows of 32 × 32, and so on. Earlier launches reduce the
// windows that lie wholly inside a long group, and the group's thread joins those, in order. The
// cuts depend on the input alone and nothing is added atomically, so a result has the same bits in
// every run.
//
// A Reduction has:
//   chunks                                Threads for each group.
//   kEnoughBlocks                         See grid.h.
//   Locate(position) → Term               What a position names.
//   Read(term, chunk) → Operand           Its data.
//   Add(state, term, operand, position)
//   State::Join(later)
//   Write(state, group, chunk)

#ifndef KERNELS_CUDA_COMBINE_REDUCE_H_
#define KERNELS_CUDA_COMBINE_REDUCE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/ranges.h"

namespace tf_embeddingbag::cuda {

// The positions in a window of a level, as a power of two. Level 0 is single positions.
EB_HOST_DEVICE constexpr int WindowBits(int level) { return 5 * level; }
EB_HOST_DEVICE constexpr int64_t WindowSize(int level) { return int64_t{1} << WindowBits(level); }

// A level earns its launch if a group has more than this many of its windows.
inline constexpr int64_t kMinWindows = 4;
// The terms whose loads a thread has under way at once.
inline constexpr int kTermsInFlight = 4;

template <typename Reduction>
struct ReducePass {
  using State = typename Reduction::State;

  EB_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t item = thread / reduction.chunks;
    const int64_t chunk = thread - item * reduction.chunks;
    const bool is_window = level > 0;
    const int64_t group = is_window ? ranges.splits.GroupOf(item << WindowBits(level)) : item;
    int64_t begin = ranges.splits[group];
    int64_t end = ranges.splits[group + 1];
    const bool is_long = end - begin > kMinWindows * WindowSize(1);
    if (is_window) {
      begin = item << WindowBits(level);
      if (!is_long || begin + WindowSize(level) > end) return;
      end = begin + WindowSize(level);
    }
    const State state = Reduce(begin, end, is_window ? level - 1 : (is_long ? levels : 0), chunk);
    if (is_window) {
      Windows(level)[thread] = state;
    } else {
      reduction.Write(state, group, chunk);
    }
  }

  // Covers [position, end) with the largest windows that fit, up to the level `top`.
  EB_HOST_DEVICE State Reduce(int64_t position, int64_t end, int top, int64_t chunk) const {
    State state;
    while (position < end) {
      int fit = top;
      while (position & (WindowSize(fit) - 1) || position + WindowSize(fit) > end) --fit;
      const int64_t next_level = (position | (WindowSize(fit + 1) - 1)) + 1;
      const int64_t stop = (fit == top ? end : std::min(end, next_level)) >> WindowBits(fit);
      if (fit == 0) {
        AddTerms(state, position, stop, chunk);
      } else {
        const State* windows = Windows(fit) + chunk;
        for (int64_t window = position >> WindowBits(fit); window < stop; ++window) {
          state.Join(windows[window * reduction.chunks]);
        }
      }
      position = stop << WindowBits(fit);
    }
    return state;
  }

  // In three loops, so that no load waits for the one before it.
  EB_HOST_DEVICE void AddTerms(State& state, int64_t position, int64_t end, int64_t chunk) const {
    for (; position < end; position += kTermsInFlight) {
      typename Reduction::Term terms[kTermsInFlight];
      typename Reduction::Operand operands[kTermsInFlight];
      for (int i = 0; i < kTermsInFlight; ++i) {
        terms[i] = reduction.Locate(std::min(position + i, end - 1));
      }
      for (int i = 0; i < kTermsInFlight; ++i) operands[i] = reduction.Read(terms[i], chunk);
      for (int i = 0; i < kTermsInFlight; ++i) {
        if (position + i < end) reduction.Add(state, terms[i], operands[i], position + i);
      }
    }
  }

  EB_HOST_DEVICE int64_t StatesOf(int of_level) const {
    return (ranges.positions >> WindowBits(of_level)) * reduction.chunks;
  }

  EB_HOST_DEVICE int64_t StatesBelow(int of_level) const {
    int64_t states = 0;
    for (int lower = 1; lower < of_level; ++lower) states += StatesOf(lower);
    return states;
  }

  EB_HOST_DEVICE State* Windows(int of_level) const { return scratch + StatesBelow(of_level); }

  Reduction reduction;
  Ranges ranges;
  int levels = 0;  // Of windows.
  State* scratch = nullptr;
  int level = 0;  // The windows that this pass reduces, or 0 for the groups.
  int64_t threads = 0;
};

template <typename Reduction>
inline constexpr int kEnoughBlocks<ReducePass<Reduction>> = Reduction::kEnoughBlocks;

// Reductions of one kind, which run side by side.
template <typename Reduction>
class Reductions {
 public:
  explicit Reductions(Device& device) : device_(device) {}

  void Add(const Reduction& reduction, const Ranges& ranges) {
    if (ranges.splits.groups() == 0) return;
    ReducePass<Reduction> pass{reduction, ranges};
    while (kMinWindows * WindowSize(pass.levels + 1) < ranges.longest) ++pass.levels;
    pass.scratch = device_.Scratch<typename Reduction::State>(pass.StatesBelow(pass.levels + 1));
    levels_ = std::max(levels_, pass.levels);
    passes_.push_back(pass);
  }

  void Run() {
    for (int level = 1; level <= levels_; ++level) {
      for (auto& pass : passes_) {
        pass.level = level;
        pass.threads = level <= pass.levels ? pass.StatesOf(level) : 0;
      }
      LaunchAll(passes_, device_);
    }
    for (auto& pass : passes_) {
      pass.level = 0;
      pass.threads = pass.ranges.splits.groups() * pass.reduction.chunks;
    }
    LaunchAll(passes_, device_);
  }

 private:
  Device& device_;
  std::vector<ReducePass<Reduction>> passes_;
  int levels_ = 0;
};

// The Reduction that adds up one number for each position. `Terms` has At(position), and
// Write(total, group).
template <typename Terms>
struct SumOf {
  using Term = decltype(std::declval<Terms>().At(0));
  using State = Total<Term>;
  struct Operand {};
  static constexpr int64_t chunks = 1;
  static constexpr int kEnoughBlocks = 2;

  EB_HOST_DEVICE Term Locate(int64_t position) const { return terms.At(position); }
  EB_HOST_DEVICE Operand Read(Term /*term*/, int64_t /*chunk*/) const { return {}; }
  EB_HOST_DEVICE void Add(State& state, Term term, Operand /*none*/, int64_t /*position*/) const {
    state.value += term;
  }
  EB_HOST_DEVICE void Write(const State& state, int64_t group, int64_t /*chunk*/) const {
    terms.Write(state.value, group);
  }

  Terms terms;
};

template <typename Terms>
void SumTerms(const Terms& terms, const Ranges& ranges, Device& device) {
  Reductions<SumOf<Terms>> sums(device);
  sums.Add({terms}, ranges);
  sums.Run();
}

}  // namespace tf_embeddingbag::cuda

#endif  // KERNELS_CUDA_COMBINE_REDUCE_H_
