// The unfinished results for the pieces of long groups, and how they are joined.

#ifndef KERNELS_CPU_RUNTIME_PIECES_H_
#define KERNELS_CPU_RUNTIME_PIECES_H_

#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"

namespace tf_embeddingbag::cpu {

template <typename Value>
class Pieces {
 public:
  Pieces(int64_t count, int64_t width, bool with_argmax)
      : width_(width), values_(count * width), argmax_(with_argmax ? count * width : 0) {}

  Value* values(int64_t piece) const { return values_.data() + piece * width_; }
  int32_t* argmax(int64_t piece) const { return argmax_.data() + piece * width_; }

  // Adds a group's pieces into its first, and returns that.
  Value* JoinSums(const LongGroup& group) const {
    Value* joined = values(group.first_piece);
    for (int64_t piece = group.first_piece + 1; piece < group.end_piece; ++piece) {
      for (int64_t c = 0; c < width_; ++c) joined[c] += values(piece)[c];
    }
    return joined;
  }

  // Likewise for maxima. The winning positions go to `winners`.
  Value* JoinMaxima(const LongGroup& group, int32_t* winners) const {
    Value* joined = values(group.first_piece);
    for (int64_t c = 0; c < width_; ++c) winners[c] = argmax(group.first_piece)[c];
    for (int64_t piece = group.first_piece + 1; piece < group.end_piece; ++piece) {
      for (int64_t c = 0; c < width_; ++c) {
        if (argmax(piece)[c] == kNoWinner) continue;
        if (winners[c] == kNoWinner || Beats(values(piece)[c], joined[c])) {
          joined[c] = values(piece)[c];
          winners[c] = argmax(piece)[c];
        }
      }
    }
    return joined;
  }

 private:
  int64_t width_;
  Buffer<Value> values_;
  Buffer<int32_t> argmax_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_PIECES_H_
