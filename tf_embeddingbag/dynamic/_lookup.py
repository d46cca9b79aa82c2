"""Reads a dynamic table's rows, with a gradient that goes to an anchor."""

import contextlib
import functools
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _distribute, _native, _portable, _private_api, _rereading, _shards
from tf_embeddingbag._backend import Backend, portable_is_requested
from tf_embeddingbag._bags import Bags, keep_only, renumbered, to_bags, with_dense_gradient
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._gradients import if_rows_are_unchanged
from tf_embeddingbag._inputs import AnyTensor, as_any_tensor, as_weights, map_values, refuse_padded
from tf_embeddingbag._library import ops
from tf_embeddingbag._lookup_ops import TableCall
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag._sources import RowSource
from tf_embeddingbag.dynamic import _frozen
from tf_embeddingbag.dynamic._keys import as_keys
from tf_embeddingbag.dynamic._storage import Storage

for _name in ("EmbeddingBag", "TableExport", "TableLookup", "TableSeed", "TableSize"):
    _private_api.register_read_only_resource_op(f"Dynamic{_name}")


class KeyedRows(RowSource):
    """The rows of a dynamic table, whose ids are keys."""

    has_negative_ids = True

    def __init__(self, storage: Storage, anchor: Any) -> None:
        self._storage, self._anchor = storage, anchor
        self.dtype = storage.options.dtype
        self.backend = backend()

    def as_ids(self, ids: Any) -> AnyTensor:
        return as_keys(ids, self._storage.options.key_dtype)

    def prepare(self, indices: Any, weights: Any, *options: Any) -> tuple[Bags, Pooling]:
        pooling, string_padding = keyed_pooling(*options)
        refuse_padded(indices, pooling.padding_index if string_padding is None else string_padding)
        return self.to_bags(indices, weights, string_padding), pooling

    def to_bags(
        self, indices: Any, weights: Any, string_padding: str | None, keep: AnyTensor | None = None
    ) -> Bags:
        """Leaves out the string, and the entries where `keep` is 0.

        Replacing them would not do, because every int64 is a key.
        """
        given = as_any_tensor(indices, tf.int64)
        keys = as_keys(given, self._storage.options.key_dtype)
        if string_padding is not None:
            if given.dtype != tf.string:
                raise TypeError(f"padding_index is a string, but the keys are {given.dtype.name}.")
            is_key = map_values(
                lambda strings: tf.cast(tf.not_equal(strings, string_padding), tf.int64), given
            )
            keep = is_key if keep is None else map_values(tf.multiply, is_key, keep)
        bags = to_bags(keys, as_weights(weights, self), self.backend)
        return bags if keep is None else keep_only(bags, to_bags(keep, None, self.backend).ids > 0)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        return pool(self._storage, self._anchor, bags, pooling)


def keyed_pooling(
    combiner: str, padding_index: Any, max_norm: float | None, out_of_range: str = "error"
) -> tuple[Pooling, str | None]:
    """As `Pooling.of`, but a padding that is a string is returned beside it."""
    string = padding_index if isinstance(padding_index, str) else None
    padding_index = padding_index if string is None else None
    return Pooling.of(combiner, padding_index, max_norm, out_of_range), string


def backend() -> Backend:
    return _portable if portable_is_requested() else _native


def gather(storage: Storage, anchor: Any, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each key's row, and whether the table holds it."""
    if frozen := _frozen.copy_of(storage):
        rows, exists = frozen.gather(tf.reshape(keys, [-1]))
        shape, dim = tf.shape(keys), storage.options.dim
        return tf.reshape(rows, tf.concat([shape, [dim]], axis=0)), tf.reshape(exists, shape)
    anchor = _read(storage, anchor)
    if len(storage.shards) == 1:
        counts = storage.options.counts_occurrences
        found = ops.dynamic_table_lookup(storage.handles[0], keys, anchor, [], counts)
        return found.values, found.exists
    unique = ops.unique_keys(keys, len(storage.shards))
    rows, exists = _gather_unique(storage, anchor, unique)
    return tf.gather(with_dense_gradient(rows), unique.numbers), tf.gather(exists, unique.numbers)


def pool(storage: Storage, anchor: Any, bags: Bags, pooling: Pooling) -> tf.Tensor:
    padding = pooling.padding_index
    if frozen := _frozen.copy_of(storage):
        rows, _ = frozen.gather(tf.reshape(bags.ids, [-1]))
        kept = tf.not_equal(bags.ids, padding or 0) | (padding is None)
        numbers = _shards.positions_or_padding(kept)
        return _portable.pool(rows, *renumbered(bags, pooling, numbers))
    anchor = _read(storage, anchor)
    # Forward mode takes no op with a table's handle and a tangent.
    is_copied = _rereading.needs_a_copy(bags, pooling) or _private_api.has_tangent(bags.weights)
    if len(storage.shards) == 1 and not is_copied:
        with asserting(bags.checks):
            return ops.dynamic_embedding_bag(
                storage.handles,
                anchor=[anchor],
                counts_occurrences=[storage.options.counts_occurrences],
                **_native.lookup_arguments(bags, pooling),
            ).output[0]
    unique = ops.unique_keys(bags.ids, len(storage.shards), padding is not None, padding or 0)
    rows, _ = _gather_unique(storage, anchor, unique)
    return _native.pool(rows, *renumbered(bags, pooling, unique.numbers))


def _read(storage: Storage, anchor: Any) -> tf.Tensor:
    """A lookup without an anchor has no gradient."""
    if portable_is_requested() or _private_api.is_tracing_for_xla():
        raise NotImplementedError(
            "A living DynamicTable has no form in stock ops. Under XLA, pass jit_compile=False or "
            "look it up outside the compiled function. To serve it, use tf_embeddingbag.export."
        )
    if anchor is None:
        return tf.zeros([0, storage.options.dim], storage.options.dtype)
    if _private_api.has_tangent(value := tf.convert_to_tensor(anchor)):
        raise ValueError(
            "Forward mode needs a tangent for each row, and a dynamic table's weight has no rows. "
            "Leave it out of the primals, or make the result of the lookup a primal."
        )
    return value


def _gather_unique(storage: Storage, anchor: tf.Tensor, unique: Any) -> tuple[tf.Tensor, tf.Tensor]:
    counts = storage.options.counts_occurrences
    keys, occurrences = (
        tf.split(vector, unique.shard_sizes, num=len(storage.shards))
        for vector in (unique.unique_keys, unique.occurrences)
    )
    found = [
        ops.dynamic_table_lookup(handle, own_keys, anchor, own if counts else [], counts)
        for handle, own_keys, own in zip(storage.handles, keys, occurrences, strict=True)
    ]
    rows, exists = (tf.concat(pieces, axis=0) for pieces in zip(*found, strict=True))
    return rows, exists


def _anchor_gradient(
    handle: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, occurrences: tf.Tensor | None
) -> tf.IndexedSlices:
    """With `occurrences`, also counts them, before any update can see the gradient."""
    scope = contextlib.nullcontext()
    if occurrences is not None and (seen := _distribute.from_all_workers([keys, occurrences])):
        scope = tf.control_dependencies([ops.dynamic_table_count(handle, *seen)])
    with scope:
        dim = tf.shape(values)[1] if values.shape[1] is None else values.shape[1]
        return tf.IndexedSlices(values, tf.identity(keys), tf.convert_to_tensor([0, dim]))


@tf.RegisterGradient("DynamicTableLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor, _: Any) -> list[Any]:
    handle, keys, anchor, occurrences = op.inputs
    keys = tf.reshape(keys, [-1])
    values = tf.reshape(tf.convert_to_tensor(upstream), [-1, anchor.shape[1]])
    if not op.get_attr("counts_occurrences"):
        occurrences = None
    elif occurrences.shape == [0]:
        occurrences = tf.ones_like(keys)
    return [None, None, _anchor_gradient(handle, keys, values, occurrences), None]


@tf.RegisterGradient("DynamicEmbeddingBag")
def _bag_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[Any]:
    """For each table, the gradient of an `EmbeddingBag` on a matrix of its distinct rows."""
    count = len(op.outputs) // 2
    unwanted = _private_api.unwanted_inputs(op)
    gradients: list[Any] = [None] * len(op.inputs)
    for i in range(count):
        call, anchor = TableCall.of(op, i, "counts_occurrences"), op.inputs[5 * count + i]
        handle, setting = call.params, call.attributes
        wants_weights = setting["weighted"] and 3 * count + i not in unwanted
        wants_table = 5 * count + i not in unwanted
        unique = ops.unique_keys(
            tf.cast(call.indices, tf.int64), 1, setting["padded"], setting["padding_index"]
        )
        # A second derivative finds the winners of "max" anew.
        if wants_weights or _rereading.clips(call.max_norm) or setting["combiner"] == b"max":
            rows = ops.dynamic_table_lookup(handle, unique.unique_keys, anchor, []).values
        else:  # Only their number matters.
            shape = [tf.size(unique.unique_keys), anchor.shape[1]]
            rows = tf.raw_ops.Empty(shape=shape, dtype=anchor.dtype)
        result = ops.embedding_bag_grad(
            *([rows], [unique.numbers], [call.row_splits], [call.weights], [call.max_norm]),
            grad=[tf.convert_to_tensor(upstream[i])],
            argmax=[op.outputs[count + i]],
            **{name: [setting[name]] for name in ("combiner", "ragged", "weighted")},
            padded=[True],
            padding_index=[-1],
            wants_params_grad=[wants_table],
            wants_weights_grad=[wants_weights],
        )
        of_rows, gradients[3 * count + i] = if_rows_are_unchanged(
            call,
            op.outputs[i],
            functools.partial(_pool_again, call, anchor),
            result.params_grad[0] if wants_table else None,
            result.weights_grad[0] if wants_weights else None,
        )
        if wants_table:
            occurrences = unique.occurrences if setting["counts_occurrences"] else None
            gradients[5 * count + i] = _anchor_gradient(
                handle, unique.unique_keys, of_rows, occurrences
            )
    return gradients


def _pool_again(call: TableCall, anchor: tf.Tensor) -> tf.Tensor:
    return ops.dynamic_embedding_bag(anchor=[anchor], **call.arguments()).output[0]


for _name in ("UniqueKeys", "DynamicTableSize", "DynamicTableExport", "DynamicTableEdit"):
    tf.no_gradient(_name)
