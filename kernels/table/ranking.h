// Finds the row to evict, exactly, without upkeep when a row is used.

#ifndef KERNELS_TABLE_RANKING_H_
#define KERNELS_TABLE_RANKING_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/table/rows.h"

namespace tf_embeddingbag::dynamic {

enum class Score : uint8_t { kRecency, kFrequency };

inline uint32_t ScoreOf(Counters counters, Score score) {
  return score == Score::kRecency ? counters.last_step : uint32_t{counters.occurrences};
}

// Orders rows by score, and then by key. One scan collects the lowest few percent, which pays for
// many evictions. A row's score only rises, so a candidate needs checking only when its turn comes.
class Ranking {
 public:
  explicit Ranking(Score score) : score_(score) {}

  // To be called for each new row, once its counters are set.
  void Add(const Rows& rows, int64_t row);

  // There must be a row.
  int64_t Lowest(const Rows& rows);

  // To be called when all rows are replaced.
  void Forget() { heap_.clear(); }

 private:
  using Rank = std::pair<uint32_t, int64_t>;

  Rank RankOf(const Rows& rows, int64_t row) const;
  void Scan(const Rows& rows);

  Score score_;
  // Unless it is empty, it has each row that ranks up to `limit_`, at that rank or an older one.
  std::vector<Rank> heap_;
  Rank limit_;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_RANKING_H_
