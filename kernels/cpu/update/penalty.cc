#include "kernels/cpu/update/penalty.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/core/pooling.h"
#include "kernels/core/views.h"
#include "kernels/cpu/group/group.h"
#include "kernels/cpu/group/segments.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {
namespace {

constexpr int64_t kRowsAhead = 12;
constexpr int64_t kRowsPerTask = 256;
// Marking ids in a bit for each row beats sorting them, up to this many rows for each id.
constexpr int64_t kMaxBitsPerId = 256;

struct KeptIds {
  int64_t size() const { return count; }

  template <typename Emit>
  void ForEach(int64_t begin, int64_t end, Emit emit) const {
    for (int64_t i = begin; i < end; ++i) {
      if (filter.Keeps(ids[i])) emit(ids[i], Position{0, static_cast<int32_t>(i)});
    }
  }

  Ids ids;
  int64_t count;
  IdFilter filter;
};

// Calls visit(i, row) for each i below `count`, and prefetches the rows to come.
template <typename V, typename Visit>
void ForEachRow(Matrix<const V> table, const int64_t* ids, int64_t count, Visit visit) {
  constexpr int64_t kMaxPrefetchBytes = 1024;
  const int64_t bytes = std::min(table.RowBytes(), kMaxPrefetchBytes);
  for (int64_t i = -kRowsAhead; i < count; ++i) {
    for (int64_t at = 0; i + kRowsAhead < count && at < bytes; at += kCacheLineBytes) {
      PrefetchLine(reinterpret_cast<const char*>(table.Row(ids[i + kRowsAhead])) + at);
    }
    if (i >= 0) visit(i, table.Row(ids[i]));
  }
}

template <typename V>
void AddSlopes(std::array<V, 2> slopes, const V* __restrict row, V* __restrict gradient,
               int64_t width) {
  const V twice = 2 * slopes[1];
  for (int64_t c = 0; c < width; ++c) {
    const V sign = (row[c] > 0 ? V{1} : V{0}) - (row[c] < 0 ? V{1} : V{0});
    gradient[c] += slopes[0] * sign + twice * row[c];
  }
}

DistinctRows FindByMarking(const KeptIds& kept, int64_t rows, const Threads& threads) {
  // A few threads each mark a share of the ids in bits of their own.
  constexpr int64_t kMinShare = 1 << 15;
  constexpr int64_t kMaxShares = 4;
  constexpr int64_t kWordsPerTask = 1 << 12;
  const int64_t words = CeilDiv(rows, 64);
  const auto shares = std::min({1 + kept.count / kMinShare, kMaxShares, int64_t{threads.count()}});
  const Buffer<uint64_t> bits(shares * words);
  threads.Run(shares, [&](int64_t share) {
    uint64_t* own = bits.data() + share * words;
    std::fill_n(own, words, 0);
    KeptIds(kept).ForEach(kept.count * share / shares, kept.count * (share + 1) / shares,
                          [own](uint64_t id, Position) { own[id / 64] |= uint64_t{1} << id % 64; });
  });

  std::vector<int64_t> firsts(CeilDiv(words, kWordsPerTask) + 1);
  threads.RunRanges(words, kWordsPerTask, [&](int64_t begin, int64_t end) {
    int64_t count = 0;
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t share = 1; share < shares; ++share) bits[i] |= bits[share * words + i];
      count += __builtin_popcountll(bits[i]);
    }
    firsts[begin / kWordsPerTask + 1] = count;
  });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  DistinctRows found{Buffer<int64_t>(firsts.back()), firsts.back()};
  threads.RunRanges(words, kWordsPerTask, [&](int64_t begin, int64_t end) {
    int64_t* next = found.ids.data() + firsts[begin / kWordsPerTask];
    for (int64_t i = begin; i < end; ++i) {
      for (uint64_t word = bits[i]; word != 0; word &= word - 1)
        *next++ = 64 * i + __builtin_ctzll(word);
    }
  });
  return found;
}

}  // namespace

DistinctRows DistinctRows::Find(Ids ids, int64_t count, const Pooling& pooling, int64_t rows,
                                const Threads& threads) {
  const KeptIds kept{ids, count, IdFilter(pooling, rows)};
  if (rows <= kMaxBitsPerId * count) return FindByMarking(kept, rows, threads);
  auto groups = Group<Position>(kept, rows, threads);
  return {std::move(groups.keys), groups.count};
}

template <typename V>
std::array<double, 2> Penalty<V>::Norms(const Threads& threads) const {
  std::vector<std::array<double, 2>> of_tasks(CeilDiv(count, kRowsPerTask));
  threads.RunRanges(count, kRowsPerTask, [&, width = table.width](int64_t begin, int64_t end) {
    // By column, which the compiler can vectorize without changing a sum's order.
    std::vector<V> sums(2 * width);
    ForEachRow(table, ids + begin, end - begin, [&](int64_t /*i*/, const V* row) {
      V* __restrict sizes = sums.data();
      V* __restrict squares = sizes + width;
      for (int64_t c = 0; c < width; ++c) {
        sizes[c] += std::abs(row[c]);
        squares[c] += row[c] * row[c];
      }
    });
    for (int64_t c = 0; c < 2 * width; ++c) of_tasks[begin / kRowsPerTask][c >= width] += sums[c];
  });
  std::array<double, 2> norms{};
  for (const auto& own : of_tasks) norms = {norms[0] + own[0], norms[1] + own[1]};
  return norms;
}

template <typename V>
void Penalty<V>::WriteGradient(V* values, const Threads& threads) const {
  const Matrix<V> gradients{values, count, table.width};
  threads.RunRanges(count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    std::fill(gradients.Row(begin), gradients.Row(end), 0);
    ForEachRow(table, ids + begin, end - begin, [&](int64_t i, const V* row) {
      AddSlopes(slopes, row, gradients.Row(begin + i), table.width);
    });
  });
}

template <typename V>
void Penalty<V>::AddGradient(const int64_t* rows, Matrix<V> gradients, bool* done) const {
  if (gradients.rows == 0) return;
  int64_t next = std::lower_bound(ids, ids + count, rows[0]) - ids;
  ForEachRow(table, rows, gradients.rows, [&](int64_t i, const V* row) {
    while (next < count && ids[next] < rows[i]) ++next;
    if (next == count || ids[next] != rows[i]) return;
    AddSlopes(slopes, row, gradients.Row(i), table.width);
    done[next] = true;
  });
}

template struct Penalty<float>;
template struct Penalty<double>;

}  // namespace tf_embeddingbag::cpu
