#include "kernels/cpu/lookup/forward.h"

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/bag_order.h"
#include "kernels/cpu/lookup/resolve.h"
#include "kernels/cpu/lookup/tiled_forward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {
namespace {

template <typename T>
class MatrixRows final : public RowSource<T> {
 public:
  explicit MatrixRows(const Lookup<T>& lookup) : lookup_(lookup) {}

  Matrix<const T> table() const override { return lookup_.table; }

  Accumulator<T> DivisorOf(int64_t bag) const override {
    return Divisor(lookup_.pooling.combiner, lookup_.bags, bag, lookup_.filter());
  }

  bool List(const Task& task, Worklist<T>& list, Buffer<T>& /*scratch*/) const override {
    return Resolve(lookup_, task, list);
  }

  bool SumInPlace(const Task& task, const Destination<T>& destination) const override {
    return Reduce<T>::SumInPlace(lookup_, task, destination);
  }

 private:
  Lookup<T> lookup_;
};

}  // namespace

template <typename T>
bool Forward<T>::Run(const Lookup<T>& lookup, Matrix<T> output, Matrix<int32_t> argmax,
                     const Threads& threads) {
  if (TiledForward<T>::Pays(lookup)) return TiledForward<T>::Run(lookup, output, threads);
  const MatrixRows<T> rows(lookup);
  return BagOrderPass<T>(rows, lookup.bags.splits, lookup.pooling, output, argmax).Run(threads);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Forward);

}  // namespace tf_embeddingbag::cpu
