// What the rows of a table are made of, and what a row holds before it is trained.

#ifndef KERNELS_TABLE_ROW_TYPE_H_
#define KERNELS_TABLE_ROW_TYPE_H_

#include <cstdint>
#include <vector>

namespace tf_embeddingbag::dynamic {

// These numbers are stored in files.
enum class Element : uint8_t { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 3 };

struct RowType {
  int64_t Bytes() const {
    return width * (element == Element::kFloat64 ? 8 : element == Element::kFloat32 ? 4 : 2);
  }

  // The type of an optimizer's slot for such rows.
  RowType Slot(int64_t slot_width) const {
    return {element == Element::kFloat64 ? element : Element::kFloat32, slot_width};
  }

  // Sets every element of `count` rows.
  void Fill(double value, int64_t count, void* rows) const;

  Element element = Element::kFloat32;
  int64_t width = 0;
};

// A pure function of the seed and the key. Models depend on it for the keys that they do not hold,
// so it may never change.
struct FirstValues {
  enum class Distribution : uint8_t { kConstant, kUniform, kNormal, kTruncatedNormal };

  void Write(int64_t key, RowType type, void* row) const;

  Distribution distribution = Distribution::kConstant;
  // One constant or one for each column; the two bounds; or the mean and the standard deviation.
  std::vector<double> parameters = {0};
  int64_t seed = 0;
};

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_ROW_TYPE_H_
