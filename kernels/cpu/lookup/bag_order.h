// The forward pass in the bags' own order, which reads each row where it lies.

#ifndef KERNELS_CPU_LOOKUP_BAG_ORDER_H_
#define KERNELS_CPU_LOOKUP_BAG_ORDER_H_

#include <cstdint>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/resolve.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/pieces.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"

namespace tf_embeddingbag::cpu {

// Finds the rows that a batch names: in a matrix, or in a hash table.
template <typename T>
class RowSource {
 public:
  virtual ~RowSource() = default;

  virtual Matrix<const T> table() const = 0;
  virtual Accumulator<T> DivisorOf(int64_t bag) const = 0;

  // Lists a task's rows, which may lie in `scratch`. Returns false if an id is an error.
  virtual bool List(const Task& task, Worklist<T>& list, Buffer<T>& scratch) const = 0;

  // Sums a task's bags without a list, or returns false if it cannot.
  virtual bool SumInPlace(const Task& /*task*/, const Destination<T>& /*destination*/) const {
    return false;
  }
};

template <typename T>
class BagOrderPass {
 public:
  BagOrderPass(const RowSource<T>& source, Splits splits, const Pooling& pooling, Matrix<T> output,
               Matrix<int32_t> argmax)
      : source_(source),
        pooling_(pooling),
        output_(output),
        argmax_(argmax),
        is_max_(pooling.combiner == Combiner::kMax),
        schedule_(splits, output.RowBytes()),
        pieces_(schedule_.pieces, output.width, is_max_) {}

  // Returns false if an id is an error.
  bool Run(const Threads& threads) const {
    const auto run_task = [&](int64_t task) { return RunTask(schedule_.tasks[task]); };
    if (!threads.RunAll(schedule_.tasks.size(), run_task)) return false;
    threads.Run(schedule_.long_groups.size(), [&](int64_t i) { Join(schedule_.long_groups[i]); });
    return true;
  }

 private:
  bool RunTask(const Task& task) const {
    Destination<T> destination{output_.Row(task.first_group)};
    Accumulator<T> divisors[kMaxTaskSize];
    if (task.IsPiece()) {
      destination.unfinished = pieces_.values(task.piece);
    } else if (pooling_.Divides()) {
      for (int i = 0; i < task.groups; ++i) divisors[i] = source_.DivisorOf(task.first_group + i);
      destination.divisors = divisors;
    }
    if (!is_max_ && !pooling_.Clips() && source_.SumInPlace(task, destination)) return true;

    Worklist<T> list(source_.table());
    Buffer<T> scratch;
    if (!source_.List(task, list, scratch)) return false;
    if (pooling_.Clips()) ApplyClipFactors(pooling_, list, list.weights);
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
    Rows<T>::Finish(joined, pooling_.Divides() ? source_.DivisorOf(bag.group) : 1, output_.width,
                    output_.Row(bag.group));
  }

  const RowSource<T>& source_;
  Pooling pooling_;
  Matrix<T> output_;
  Matrix<int32_t> argmax_;
  bool is_max_;
  Schedule schedule_;
  Pieces<Accumulator<T>> pieces_;
};

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_LOOKUP_BAG_ORDER_H_
