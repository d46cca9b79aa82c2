#include "kernels/cpu/routed/routed.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/core/views.h"
#include "kernels/cpu/runtime/pieces.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/sums/group_sums.h"

namespace tf_embeddingbag::cpu {
namespace {

// Each block of rows packs its matrix anew, which costs about as much as multiplying ten rows.
constexpr int64_t kMinBlockRows = 96;
constexpr int64_t kMaxBlockRows = 1024;
// Each piece of the weights' gradient needs a matrix of scratch, so there are only about enough
// tasks to keep a large machine busy.
constexpr int64_t kGradientTasks = 128;
constexpr int64_t kMinPieceRows = 1024;

// The groups, with each that is longer than `max_rows` cut into pieces of about equal size.
struct Cut {
  Cut(Splits splits, int64_t max_rows) {
    for (int64_t group = 0; group < splits.groups(); ++group) {
      const int64_t count = CeilDiv(splits.Length(group), max_rows);
      const auto bound = [&](int64_t i) {
        return splits[group] + splits.Length(group) * i / count;
      };
      if (count > 1) long_groups.push_back({group, pieces, pieces + count});
      for (int64_t i = 0; i < count; ++i) {
        blocks.push_back({group, 1, bound(i), bound(i + 1), count > 1 ? pieces++ : -1});
      }
    }
  }

  int64_t size() const { return static_cast<int64_t>(blocks.size()); }

  std::vector<Task> blocks;
  std::vector<LongGroup> long_groups;
  int64_t pieces = 0;
};

Selection RowsOf(const Routing& routing, const Task& block) {
  return {routing.items.data() + block.begin, block.end - block.begin};
}

// Computes product_for(route) on the rows of each route.
template <typename T, typename ProductFor>
void MultiplyGroups(const Routing& routing, Matrix<T> output, const Threads& threads,
                    const ProductFor& product_for) {
  const int64_t tiles = CeilDiv(output.width, Gemm<T>::kTileColumns);
  // A row's bits do not depend on its block, so blocks may follow the thread count.
  const int64_t share = CeilDiv(output.rows * tiles, int64_t{4} * threads.count());
  const Cut cut(routing.splits(), std::clamp(share, kMinBlockRows, kMaxBlockRows));
  threads.Run(cut.size() * tiles, [&](int64_t task) {
    const Task& block = cut.blocks[task / tiles];
    Gemm<T>::Multiply(product_for(routing.keys[block.first_group]), RowsOf(routing, block),
                      task % tiles * Gemm<T>::kTileColumns);
  });
}

template <typename T>
void ZeroUnusedRoutes(const Routing& routing, Matrix<T> gradient, const Threads& threads) {
  constexpr int64_t kBytesPerTask = 1 << 20;
  if (routing.count == gradient.rows) return;
  const int64_t* used = routing.keys.data();
  const int64_t grain = CeilDiv(kBytesPerTask, gradient.RowBytes());
  threads.RunRanges(gradient.rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t route = begin; route < end; ++route) {
      if (!std::binary_search(used, used + routing.count, route)) {
        std::fill_n(gradient.Row(route), gradient.width, T{});
      }
    }
  });
}

}  // namespace

template <typename T>
void Routed<T>::Forward(const Routing& routing, Matrix<const T> x, Matrix<const T> weights,
                        Matrix<const T> bias, Matrix<T> output, const Threads& threads) {
  MultiplyGroups(routing, output, threads, [&](int64_t route) {
    const Matrix<const T> matrix{weights.Row(route), x.width, output.width};
    return Product<T>{x, matrix, /*transposed=*/false, bias.data ? bias.Row(route) : nullptr,
                      output};
  });
}

template <typename T>
void Routed<T>::InputGradient(const Routing& routing, Matrix<const T> upstream,
                              Matrix<const T> weights, Matrix<T> gradient, const Threads& threads) {
  MultiplyGroups(routing, gradient, threads, [&](int64_t route) {
    const Matrix<const T> matrix{weights.Row(route), gradient.width, upstream.width};
    return Product<T>{upstream, matrix, /*transposed=*/true, /*bias=*/nullptr, gradient};
  });
}

template <typename T>
void Routed<T>::WeightsGradient(const Routing& routing, Matrix<const T> upstream, Matrix<const T> x,
                                Matrix<T> gradient, const Threads& threads) {
  ZeroUnusedRoutes(routing, gradient, threads);
  const int64_t across = CeilDiv(upstream.width, Gemm<T>::kTileColumns);
  const int64_t tiles = across * CeilDiv(x.width, Gemm<T>::kTileRows);
  const int64_t share = CeilDiv(x.rows, CeilDiv(kGradientTasks, tiles));
  const Cut cut(routing.splits(), std::max(share, kMinPieceRows));
  const Pieces<Accumulator<T>> pieces(cut.pieces, gradient.width, /*with_argmax=*/false);

  threads.Run(cut.size() * tiles, [&](int64_t task) {
    const Task& block = cut.blocks[task / tiles];
    const int64_t tile = task % tiles;
    OuterProducts<T> products{x, upstream, {gradient.Row(routing.keys[block.first_group])}};
    if (block.IsPiece()) products.destination.unfinished = pieces.values(block.piece);
    Gemm<T>::Sum(products, RowsOf(routing, block), tile / across * Gemm<T>::kTileRows,
                 tile % across * Gemm<T>::kTileColumns);
  });
  threads.Run(cut.long_groups.size(), [&](int64_t index) {
    const LongGroup& group = cut.long_groups[index];
    Rows<T>::Finish(pieces.JoinSums(group), 1, gradient.width,
                    gradient.Row(routing.keys[group.group]));
  });
}

template <typename T>
void Routed<T>::BiasGradient(const Routing& routing, Matrix<const T> upstream, Matrix<T> gradient,
                             const Threads& threads) {
  ZeroUnusedRoutes(routing, gradient, threads);
  ForEachRunOfSums(upstream, routing, threads, [&](int64_t first, auto sums) {
    for (int64_t i = 0; i < sums.rows; ++i) {
      Rows<T>::Finish(sums.Row(i), 1, sums.width, gradient.Row(routing.keys[first + i]));
    }
  });
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Routed);

}  // namespace tf_embeddingbag::cpu
