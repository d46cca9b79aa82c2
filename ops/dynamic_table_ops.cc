// The ops of a dynamic table. A `table` is one shard of it, and its keys are always int64.
//
// A table has no variable, so a lookup takes an `anchor`: the value of a variable without rows,
// whose gradient is IndexedSlices with keys for indices. `counts_occurrences` has that gradient
// count them. `counts_unseen` has the lookup add the keys without a row to the table's statistics.

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/status/status.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_embeddingbag {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::NoOutputs;
using tensorflow::shape_inference::ScalarShape;
using tensorflow::shape_inference::ShapeHandle;

// Gives the outputs these ranks, and unknown sizes.
auto Ranks(std::initializer_list<int> list) {
  return [ranks = std::vector<int>(list)](InferenceContext* c) {
    for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->UnknownShapeOfRank(ranks[i]));
    return absl::OkStatus();
  };
}

absl::Status LikeKeys(InferenceContext* c) {
  c->set_output(0, c->input(at::DynamicTableLookup::kKeys));
  return absl::OkStatus();
}

// Finds or makes shard `shard` of `num_shards`. `initializer_values` holds one
// constant or one for each column, the two bounds, or the mean and standard deviation. `max_size`
// is this shard's. It and `expire_after` are 0 for no limit.
//
// Under TensorFlow's anonymous name, each run makes a shard that lives as long as its handle.
REGISTER_OP("DynamicTableHandle")
    .Input("initializer_values: double")
    .Output("table: resource")
    .Attr("container: string = ''")
    .Attr("shared_name: string")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("dim: int >= 1")
    .Attr("key_kind: {'int64', 'int32', 'string'} = 'int64'")
    .Attr("shard: int >= 0 = 0")
    .Attr("num_shards: int >= 1 = 1")
    .Attr("initializer: {'constant', 'uniform', 'normal', 'truncated_normal'}")
    .Attr("seed: int = 0")
    .Attr("unseen: {'initial', 'zeros'} = 'initial'")
    .Attr("max_size: int >= 0 = 0")
    .Attr("evict: {'recency', 'frequency'} = 'recency'")
    .Attr("expire_after: int >= 0 = 0")
    .Attr("admit_after: int >= 1 = 1")
    .SetIsStateful()
    .SetShapeFn(ScalarShape);

// A row for each key. For counting, `occurrences` says how many each stands for; empty, one.
REGISTER_OP("DynamicTableLookup")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("anchor: T")
    .Input("occurrences: int64")
    .Output("values: T")
    .Output("exists: bool")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("counts_occurrences: bool = false")
    .Attr("counts_unseen: bool = false")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::DynamicTableLookup;
      ShapeHandle anchor;
      ShapeHandle values;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(Op::kAnchor), 2, &anchor));
      TF_RETURN_IF_ERROR(
          c->Concatenate(c->input(Op::kKeys), c->Vector(c->Dim(anchor, 1)), &values));
      c->set_output(Op::kValues, values);
      c->set_output(Op::kExists, c->input(Op::kKeys));
      return absl::OkStatus();
    });

// As one change: with `clear` empties the table, removes `removed_keys`, and sets the rows of
// `keys`. Unless `seed` is empty, it becomes that of the first values.
REGISTER_OP("DynamicTableEdit")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("values: T")
    .Input("removed_keys: int64")
    .Input("seed: int64")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("clear: bool = false")
    .SetShapeFn(NoOutputs);

// Internal. Removes keys, but keeps their counts if the table evicts by frequency.
REGISTER_OP("DynamicTableEvict")
    .Input("table: resource")
    .Input("keys: int64")
    .SetShapeFn(NoOutputs);

// Internal. The stamps of the last delta that the table took, and of the last that it gave, after
// setting them to `new_stamps` unless that is empty.
REGISTER_OP("DynamicTableStamps")
    .Input("table: resource")
    .Input("new_stamps: int64")
    .Output("stamps: int64")
    .SetShapeFn(Ranks({1}));

REGISTER_OP("DynamicTableSize")
    .Input("table: resource")
    .Output("size: int64")
    .SetShapeFn(ScalarShape);

// Its keys and its bytes; the keys that it has admitted, evicted and expired; and the unseen keys
// that it was asked for.
REGISTER_OP("DynamicTableStats")
    .Input("table: resource")
    .Output("stats: int64")
    .SetShapeFn(Ranks({1}));

// How often training has met each key, as far as the table remembers.
REGISTER_OP("DynamicTableOccurrences")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("occurrences: int64")
    .SetShapeFn(LikeKeys);

// Gives each key its string. With `waits`, one without a row gets it if a coming step admits it.
REGISTER_OP("DynamicTableKeepStrings")
    .Input("table: resource")
    .Input("keys: int64")
    .Input("strings: string")
    .Attr("waits: bool = false")
    .SetShapeFn(NoOutputs);

// Each key's string, or else its digits.
REGISTER_OP("DynamicTableStrings")
    .Input("table: resource")
    .Input("keys: int64")
    .Output("strings: string")
    .SetShapeFn(LikeKeys);

// That of the first values.
REGISTER_OP("DynamicTableSeed")
    .Input("table: resource")
    .Output("seed: int64")
    .SetShapeFn(ScalarShape);

// The keys at some places, which count round and round the table. If it is empty there are none.
REGISTER_OP("DynamicTableKeysAt")
    .Input("table: resource")
    .Input("places: int64")
    .Output("keys: int64")
    .SetShapeFn(Ranks({1}));

// Every key with its score for eviction, and with its row unless `values` is to stay empty.
REGISTER_OP("DynamicTableExport")
    .Input("table: resource")
    .Output("keys: int64")
    .Output("values: T")
    .Output("scores: int64")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("with_values: bool = true")
    .SetShapeFn(Ranks({1, 2, 1}));

// What changed since this op last ran. If that is not known, or with `full`, it is every row.
REGISTER_OP("DynamicTableTakeChanges")
    .Input("table: resource")
    .Output("keys: int64")
    .Output("values: T")
    .Output("removed_keys: int64")
    .Output("is_full: bool")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("full: bool = false")
    .Attr("with_values: bool = true")
    .SetShapeFn(Ranks({1, 2, 1, 0}));

// All of a shard's state, as a scalar for each of its parts.
REGISTER_OP("DynamicTableSave")
    .Input("table: resource")
    .Output("parts: num_parts * string")
    .Attr("num_parts: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Scalar());
      return absl::OkStatus();
    });

// Replaces that state, or on an error nothing. With `check_only`, never changes it.
REGISTER_OP("DynamicTableRestore")
    .Input("table: resource")
    .Input("parts: num_parts * string")
    .Attr("num_parts: int >= 1")
    .Attr("check_only: bool = false")
    .SetShapeFn(NoOutputs);

// Internal, like the next. Reads one more part into a state beside the table's, so that the parts
// need not all be in memory. An error discards that state.
REGISTER_OP("DynamicTableStage")
    .Input("table: resource")
    .Input("part: string")
    .SetShapeFn(NoOutputs);

// Puts the staged state, which must be whole, in the place of the table's. Or only discards it.
REGISTER_OP("DynamicTableCommit")
    .Input("table: resource")
    .Attr("discard: bool = false")
    .SetShapeFn(NoOutputs);

// The distinct keys, shard by shard, with `shard_sizes` of them in each. `numbers` has the shape of
// `keys`, and holds each one's place in `unique_keys`, or -1 for padding.
REGISTER_OP("UniqueKeys")
    .Input("keys: int64")
    .Output("unique_keys: int64")
    .Output("numbers: int32")
    .Output("occurrences: int64")
    .Output("shard_sizes: int64")
    .Attr("num_shards: int >= 1 = 1")
    .Attr("padded: bool = false")
    .Attr("padding_index: int = 0")
    .SetShapeFn([](InferenceContext* c) -> absl::Status {
      using Op = at::UniqueKeys;
      int64_t shards = 0;
      TF_RETURN_IF_ERROR(c->GetAttr("num_shards", &shards));
      const ShapeHandle unique = c->Vector(c->UnknownDim());
      c->set_output(Op::kUniqueKeys, unique);
      c->set_output(Op::kNumbers, c->input(Op::kKeys));
      c->set_output(Op::kOccurrences, unique);
      c->set_output(Op::kShardSizes, c->Vector(shards));
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tf_embeddingbag
