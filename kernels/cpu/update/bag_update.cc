#include "kernels/cpu/update/bag_update.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/core/gradients.h"
#include "kernels/core/lookup.h"
#include "kernels/core/pooling.h"
#include "kernels/core/update.h"
#include "kernels/core/views.h"
#include "kernels/cpu/lookup/backward.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/schedule.h"
#include "kernels/cpu/runtime/threads.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/update/joined_bags.h"
#include "kernels/cpu/update/penalty.h"
#include "kernels/cpu/update/sparse_update.h"

namespace tf_embeddingbag::cpu {
namespace {

// For the rows of a penalty that are not `done`.
template <typename V>
void UpdateTheRest(const Update<V>& update, Penalty<V> penalty, const bool* done,
                   const Threads& threads) {
  std::vector<int64_t> ids;
  for (int64_t i = 0; i < penalty.count; ++i) {
    if (!done[i]) ids.push_back(penalty.ids[i]);
  }
  if (ids.empty()) return;
  penalty.ids = ids.data();
  penalty.count = static_cast<int64_t>(ids.size());
  const Buffer<V> values(penalty.count * update.table.width);
  penalty.WriteGradient(values.data(), threads);
  const Matrix<const V> gradient{values.data(), penalty.count, update.table.width};
  SparseUpdate<V>::RunDistinct(update, {Ids(ids.data()), gradient}, threads);
}

template <typename V>
bool UpdateFromOne(const Update<V>& update, const Use<V>& use, const Penalty<V>& penalty,
                   const Threads& threads) {
  const Matrix<V> table = update.table;
  const Buffer<bool> done(penalty.count);
  std::fill_n(done.data(), penalty.count, false);
  Gradients<V> gradients;
  gradients.consume = [&](const int64_t* ids, Matrix<V> sums) {
    if (penalty.count > 0) penalty.AddGradient(ids, sums, done.data());
    const V* rows[kMaxTaskSize];
    for (int64_t i = 0; i < sums.rows; ++i) rows[i] = sums.Row(i);
    Updates<V>::Apply(update, static_cast<int>(sums.rows), ids, rows);
  };
  // The strategy for small tables stores the gradient after all.
  Buffer<int64_t> ids;
  Buffer<V> values;
  Matrix<V> stored{nullptr, 0, table.width};
  gradients.allocate_table = [&](int64_t rows) {
    ids = Buffer<int64_t>(rows);
    values = Buffer<V>(rows * stored.width);
    stored = {values.data(), rows, stored.width};
    return TableGradient<V>{stored, ids.data()};
  };
  const Lookup<V> lookup{{table.data, table.rows, table.width}, use.bags, use.pooling};
  if (!Backward<V>::Run(lookup, {use.upstream, {}}, gradients, threads)) return false;
  if (penalty.count > 0) penalty.AddGradient(ids.data(), stored, done.data());
  SparseUpdate<V>::Run(update, {Ids(ids.data()), {stored.data, stored.rows, stored.width}},
                       threads);
  UpdateTheRest(update, penalty, done.data(), threads);
  return true;
}

}  // namespace

template <typename V>
bool UpdateFromBags(const Update<V>& update, const std::vector<Use<V>>& uses,
                    const Threads& threads, const Penalty<V>& penalty) {
  if (uses.size() == 1) return UpdateFromOne(update, uses[0], penalty, threads);
  const auto filter_of = [&](const Pooling& own) { return IdFilter(own, update.table.rows); };
  const bool valid = threads.RunAll(uses.size(), [&](int64_t i) {
    const Bags<V>& bags = uses[i].bags;
    return !filter_of(uses[i].pooling).FindError(bags.ids, 0, bags.splits.positions());
  });
  return valid &&
         UpdateFromOne(update, JoinedBags<V>(uses, filter_of, threads).use(), penalty, threads);
}

template bool UpdateFromBags(const Update<float>&, const std::vector<Use<float>>&, const Threads&,
                             const Penalty<float>&);
template bool UpdateFromBags(const Update<double>&, const std::vector<Use<double>>&, const Threads&,
                             const Penalty<double>&);

}  // namespace tf_embeddingbag::cpu
