#include "kernels/cpu/lookup/quantized_forward.h"

#include <algorithm>
#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/quantized.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/bag_order.h"
#include "kernels/cpu/lookup/resolve.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/quantized.h"

namespace tf_embeddingbag::cpu {
namespace {

class QuantizedRows final : public RowSource<float> {
 public:
  QuantizedRows(const Lookup<int8_t>& lookup, RowLayout layout)
      : lookup_(lookup), layout_(layout) {}

  // Listed rows were just written to scratch, so there is nothing to prefetch.
  Matrix<const float> table() const override { return {nullptr, 0, layout_.width}; }

  float DivisorOf(int64_t bag) const override {
    return Divisor(lookup_.pooling.combiner, lookup_.bags, bag, lookup_.filter());
  }

  bool SumInPlace(const Task& task, const Destination<float>& destination) const override {
    if (SumQuantizedInPlace(lookup_, task, layout_, destination)) return true;
    Worklist<int8_t> packed(lookup_.table);
    if (!Resolve(lookup_, task, packed)) return false;
    SumQuantized(packed, layout_, destination);
    return true;
  }

  // For `max` and max_norm, which go through the loops for floats.
  bool List(const Task& task, Worklist<float>& list, Buffer<float>& scratch) const override {
    Worklist<int8_t> packed(lookup_.table);
    if (!Resolve(lookup_, task, packed)) return false;
    const int size = packed.size();
    list.groups = packed.groups;
    std::copy_n(packed.splits, packed.groups + 1, list.splits);
    std::copy_n(packed.weights, size, list.weights);
    std::copy_n(packed.positions, size, list.positions);
    scratch = Buffer<float>(size * layout_.width);
    for (int i = 0; i < size; ++i) list.rows[i] = scratch.data() + i * layout_.width;
    Dequantize(packed, scratch.data());
    return true;
  }

 private:
  // A row by itself is the sum of a group of one. This overwrites the list's groups and weights.
  void Dequantize(Worklist<int8_t>& packed, float* rows) const {
    packed.groups = packed.size();
    for (int i = 0; i <= packed.groups; ++i) packed.splits[i] = i;
    std::fill_n(packed.weights, packed.groups, 1.0F);
    SumQuantized(packed, layout_, {rows});
  }

  Lookup<int8_t> lookup_;
  RowLayout layout_;
};

}  // namespace

bool QuantizedForward(const Lookup<int8_t>& lookup, RowLayout layout, Matrix<float> output,
                      const Threads& threads) {
  const int64_t winning_rows = lookup.pooling.combiner == Combiner::kMax ? output.rows : 0;
  const Buffer<int32_t> winners(winning_rows * output.width);
  const Matrix<int32_t> argmax{winners.data(), winning_rows, output.width};
  const QuantizedRows rows(lookup, layout);
  return BagOrderPass<float>(rows, lookup.bags.splits, lookup.pooling, output, argmax).Run(threads);
}

}  // namespace tf_embeddingbag::cpu
