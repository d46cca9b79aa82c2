// The position of each input and output of an op, under the name that its definition gives it.
// tests/project/test_sources.py compares the two.

#ifndef OPS_POSITIONS_H_
#define OPS_POSITIONS_H_

#include <cstdint>

namespace tf_embeddingbag::at {

// ops/embedding_bag_ops.cc. Each position is that of a list with a tensor for each table. The
// forms for variables and for quantized tables have the same lists, as far as theirs go.

struct EmbeddingBag {
  enum Input : uint8_t { kParams, kIndices, kRowSplits, kWeights, kMaxNorm };
  enum Output : uint8_t { kOutput, kArgmax };
};
struct DynamicEmbeddingBag {
  enum Input : uint8_t { kParams, kIndices, kRowSplits, kWeights, kMaxNorm, kAnchor };
  enum Output : uint8_t { kOutput, kArgmax };
};
struct ResourceEmbeddingBagGrad {
  enum Input : uint8_t { kParams, kIndices, kRowSplits, kWeights, kMaxNorm, kGrad, kArgmax };
  enum Output : uint8_t { kParamsGrad, kWeightsGrad, kRows };
};

// ops/update_ops.cc. `slots` is a list.

struct ResourceSparseUpdate {
  enum Input : uint8_t {
    kTable,
    kSlots,
    kIndices,
    kValues,
    kLearningRate,
    kEarlierSteps,
    kWeightDecay,
    kSettings
  };
};
struct ResourceEmbeddingBagUpdate {
  enum Input : uint8_t {
    kTable,
    kSlots,
    kIndices,
    kRowSplits,
    kWeights,
    kGrad,
    kLearningRate,
    kEarlierSteps,
    kWeightDecay,
    kSettings
  };
};
struct DynamicTableUpdate {
  enum Input : uint8_t {
    kTable,
    kKeys,
    kValues,
    kInitialSlots,
    kLearningRate,
    kEarlierSteps,
    kWeightDecay,
    kSettings
  };
};
struct ResourceRowNorms {
  enum Input : uint8_t { kParams, kIndices };
  enum Output : uint8_t { kOutput, kRows };
};
struct ResourceRowNormsGrad {
  enum Input : uint8_t { kParams, kRows, kGrad };
  enum Output : uint8_t { kValues };
};
struct DynamicTableReadState {
  enum Input : uint8_t { kTable, kKeys, kInitialSlots };
  enum Output : uint8_t { kValues, kSlots };
};
struct DynamicTableWriteState {
  enum Input : uint8_t { kTable, kKeys, kInitialSlots, kValues, kSlots };
};
struct DynamicTableCount {
  enum Input : uint8_t { kTable, kKeys, kOccurrences };
};
struct ResourceTakeChangedRows {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kRows, kIsFull };
};
struct MergeSlices {
  enum Input : uint8_t { kIndices, kValues, kNumRows };
  enum Output : uint8_t { kMergedIndices, kMergedValues };
};

// ops/segment_ops.cc.

struct SparseSegmentCombine {
  enum Input : uint8_t { kData, kIndices, kSegmentIds, kWeights, kNumSegments };
  enum Output : uint8_t { kOutput, kArgmax };
};
struct SegmentsToBags {
  enum Input : uint8_t { kSegmentIds, kNumSegments };
  enum Output : uint8_t { kRowSplits, kOrder };
};
struct SparseToBags {
  enum Input : uint8_t { kIndices, kDenseShape };
  enum Output : uint8_t { kRowSplits, kOrder };
};
struct SortedRowSplits {
  enum Input : uint8_t { kIndices };
  enum Output : uint8_t { kRowSplits };
};
struct ReorderEntries {
  enum Input : uint8_t { kValues, kOrder };
  enum Output : uint8_t { kReordered };
};

// ops/coo_ops.cc.

struct CooSum {
  enum Input : uint8_t { kIndices, kValues, kDenseShape };
  enum Output : uint8_t { kOutputIndices, kOutputValues, kGroupOf };
};
struct CooSumGrad {
  enum Input : uint8_t { kGrad, kGroupOf, kValuesShape };
  enum Output : uint8_t { kValuesGrad };
};

// ops/routed_ops.cc.

struct RoutedMatmul {
  enum Input : uint8_t { kX, kWeights, kRoutes, kBias };
  enum Output : uint8_t { kOutput };
};
struct RoutedMatmulGrad {
  enum Input : uint8_t { kX, kWeights, kRoutes, kGrad };
  enum Output : uint8_t { kXGrad, kWeightsGrad, kBiasGrad };
};

// ops/retrieval_ops.cc. TopRows stands for its forms for variables and dynamic tables too.

struct LogSumExpOfScores {
  enum Input : uint8_t { kQueries, kTargets, kRows, kIds, kBiases };
  enum Output : uint8_t { kOutput, kMeans };
};
struct LogSumExpOfScoresGrad {
  enum Input : uint8_t { kQueries, kTargets, kRows, kIds, kBiases, kOutput, kMeans, kGrad };
  enum Output : uint8_t { kQueriesGrad, kRowsGrad };
};
struct TopRows {
  enum Input : uint8_t { kParams, kQueries, kExcluded, kRowSplits, kHidden, kMaxNorm };
  enum Output : uint8_t { kScores, kIds };
};

// ops/dynamic_table_ops.cc. `parts` is a list.

struct DynamicTableHandle {
  enum Input : uint8_t { kInitializerValues };
  enum Output : uint8_t { kTable };
};
struct DynamicTableLookup {
  enum Input : uint8_t { kTable, kKeys, kAnchor, kOccurrences };
  enum Output : uint8_t { kValues, kExists };
};
struct DynamicTableEdit {
  enum Input : uint8_t { kTable, kKeys, kValues, kRemovedKeys, kSeed };
};
struct DynamicTableEvict {
  enum Input : uint8_t { kTable, kKeys };
};
struct DynamicTableStamps {
  enum Input : uint8_t { kTable, kNewStamps };
  enum Output : uint8_t { kStamps };
};
struct DynamicTableSize {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kSize };
};
struct DynamicTableStats {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kStats };
};
struct DynamicTableOccurrences {
  enum Input : uint8_t { kTable, kKeys };
  enum Output : uint8_t { kOccurrences };
};
struct DynamicTableKeepStrings {
  enum Input : uint8_t { kTable, kKeys, kStrings };
};
struct DynamicTableStrings {
  enum Input : uint8_t { kTable, kKeys };
  enum Output : uint8_t { kStrings };
};
struct DynamicTableSeed {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kSeed };
};
struct DynamicTableKeysAt {
  enum Input : uint8_t { kTable, kPlaces };
  enum Output : uint8_t { kKeys };
};
struct DynamicTableExport {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kKeys, kValues, kScores };
};
struct DynamicTableTakeChanges {
  enum Input : uint8_t { kTable };
  enum Output : uint8_t { kKeys, kValues, kRemovedKeys, kIsFull };
};
struct DynamicTableRestore {
  enum Input : uint8_t { kTable, kParts };
};
struct DynamicTableStage {
  enum Input : uint8_t { kTable, kPart };
};
struct UniqueKeys {
  enum Input : uint8_t { kKeys };
  enum Output : uint8_t { kUniqueKeys, kNumbers, kOccurrences, kShardSizes };
};

}  // namespace tf_embeddingbag::at

#endif  // OPS_POSITIONS_H_
