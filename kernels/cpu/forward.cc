#include "kernels/cpu/forward.h"

#include <cstdint>

#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/pieces.h"
#include "kernels/cpu/resolve.h"
#include "kernels/cpu/schedule.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/tiled_forward.h"
#include "kernels/cpu/types.h"

namespace tf_embeddingbag::cpu {
namespace {

// Pools the bags in their own order, reading each row where it lies in the table.
template <typename T>
class BagOrderPass {
 public:
  BagOrderPass(const Lookup<T>& lookup, Matrix<T> output, Matrix<int32_t> argmax)
      : lookup_(lookup),
        output_(output),
        argmax_(argmax),
        is_max_(lookup.pooling.combiner == Combiner::kMax),
        schedule_(lookup.bags.splits, output.RowBytes()),
        pieces_(schedule_.pieces, output.width, is_max_) {}

  bool Run(const Threads& threads) const {
    const auto run_task = [&](int64_t task) { return RunTask(schedule_.tasks[task]); };
    if (!threads.RunAll(schedule_.tasks.size(), run_task)) return false;
    threads.Run(schedule_.long_groups.size(), [&](int64_t i) { Join(schedule_.long_groups[i]); });
    return true;
  }

 private:
  bool RunTask(const Task& task) const {
    Worklist<T> list(lookup_.table);
    if (!Resolve(lookup_, task, list)) return false;
    if (lookup_.pooling.Clips()) ApplyClipFactors(lookup_.pooling, list, list.weights);

    Destination<T> destination{output_.Row(task.first_group)};
    Accumulator<T> divisors[kMaxTaskSize];
    if (task.IsPiece()) {
      destination.unfinished = pieces_.values(task.piece);
    } else if (lookup_.pooling.Divides()) {
      for (int i = 0; i < task.groups; ++i) divisors[i] = DivisorOf(task.first_group + i);
      destination.divisors = divisors;
    }

    if (is_max_) {
      Reduce<T>::Max(list, destination,
                     task.IsPiece() ? pieces_.argmax(task.piece) : argmax_.Row(task.first_group));
    } else {
      Reduce<T>::Sum(list, nullptr, destination);
    }
    return true;
  }

  void Join(const LongGroup& bag) const {
    const Accumulator<T>* joined =
        is_max_ ? pieces_.JoinMaxima(bag, argmax_.Row(bag.group)) : pieces_.JoinSums(bag);
    Rows<T>::Finish(joined, lookup_.pooling.Divides() ? DivisorOf(bag.group) : 1, output_.width,
                    output_.Row(bag.group));
  }

  Accumulator<T> DivisorOf(int64_t bag) const {
    return Divisor(lookup_.pooling.combiner, lookup_.bags, bag, lookup_.filter());
  }

  Lookup<T> lookup_;
  Matrix<T> output_;
  Matrix<int32_t> argmax_;
  bool is_max_;
  Schedule schedule_;
  Pieces<Accumulator<T>> pieces_;
};

}  // namespace

template <typename T>
bool Forward<T>::Run(const Lookup<T>& lookup, Matrix<T> output, Matrix<int32_t> argmax,
                     const Threads& threads) {
  if (TiledForward<T>::Pays(lookup)) return TiledForward<T>::Run(lookup, output, threads);
  return BagOrderPass<T>(lookup, output, argmax).Run(threads);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Forward);

}  // namespace tf_embeddingbag::cpu
