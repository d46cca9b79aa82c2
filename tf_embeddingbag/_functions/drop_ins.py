"""The sparse lookups of `tf.nn`, with its signatures and its results, quirks included."""

import dataclasses
import functools
from typing import Any, TypeAlias

import tensorflow as tf

from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._framework.tf_variables import shards_of
from tf_embeddingbag._inputs.arguments import choice
from tf_embeddingbag._inputs.bags import Bags, keep_only, renumbered, to_bags
from tf_embeddingbag._inputs.checks import may_be_converted
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import as_weights, map_values
from tf_embeddingbag._tables.kinds import table_of
from tf_embeddingbag._tables.sharded import ShardedTable
from tf_embeddingbag._tables.table import Lookup, Table, TableOwner

_SparseIds: TypeAlias = tf.SparseTensor | tf.RaggedTensor


def embedding_lookup_sparse(
    params: Any,
    sp_ids: tf.SparseTensor | tf.RaggedTensor,
    sp_weights: tf.SparseTensor | tf.RaggedTensor | None,
    combiner: str | None = None,
    max_norm: float | None = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> tf.Tensor:
    """`tf.nn.embedding_lookup_sparse`: pools by the first index, up to the last row with an id.

    >>> table = tf.constant([[1.0], [3.0]])
    >>> embedding_lookup_sparse(table, tf.ragged.constant([[], [0, 1], []]), None).numpy().tolist()
    [[0.0], [2.0]]

    Args:
        params: A table `[rows, ...]`, a list of its shards, or a `DynamicTable`.
        sp_ids: The ids.
        sp_weights: A factor for each id, in the same order, or None.
        combiner: `"mean"` (the default), `"sqrtn"` or `"sum"`.
        max_norm: Rows longer than this are scaled down as they are read.
        name: A name scope for the ops.
        allow_fast_lookup: Changes nothing.
    """
    pooling = _pooling_of(combiner, max_norm)
    with tf.name_scope(name or "embedding_lookup_sparse"):
        table = _table_of(params)
        weights, ids = _flat_weights(sp_ids, sp_weights, table), table.as_ids(sp_ids)
        if sp_weights is not None:
            _check_same_layout(sp_ids, sp_weights)
        if isinstance(ids, tf.SparseTensor):
            return Lookup(table, table.backend.bags_by_first_axis(ids, weights), pooling).run()
        ids = ids.merge_dims(1, -1)
        splits = tf.cast(ids.row_splits, tf.int64)
        splits = splits[: tf.math.count_nonzero(splits < splits[-1]) + 1]
        weights = None if weights is None else tf.reshape(weights, [-1])
        return _with_unknown(Lookup(table, Bags(ids.values, splits, weights), pooling).run(), 1)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: tf.SparseTensor | tf.RaggedTensor,
    sparse_weights: tf.SparseTensor | tf.RaggedTensor | None = None,
    combiner: str | None = "mean",
    default_id: Any = None,
    max_norm: float | None = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> tf.Tensor:
    """`tf.nn.safe_embedding_lookup_sparse`: pools the last axis, and keeps every other.

    It leaves out negative ids, unless they are the keys of a `DynamicTable`. Except under `"sum"`,
    it also leaves out weights that are not positive. An empty bag gives the row of `default_id`, or
    zeros. The other arguments are as in `embedding_lookup_sparse`.
    """
    pooling = _pooling_of(combiner, max_norm)
    with tf.name_scope(name or "safe_embedding_lookup_sparse"):
        if isinstance(sparse_weights, _SparseIds):
            _check_same_dtype(embedding_weights, sparse_weights)
        table = _table_of(embedding_weights)
        flat, ids = _flat_weights(sparse_ids, sparse_weights, table), table.as_ids(sparse_ids)
        weights = None if flat is None else map_values(lambda _: flat, ids)
        lookup = Lookup(table, to_bags(ids, weights, table.backend.order_sparse), pooling)
        pooled = _pruned(lookup, None if default_id is None else table.as_ids(default_id)).run()
        return _with_unknown(pooled, _axes_that_tf_nn_forgets(sparse_ids))


def _table_of(params: Any) -> Table:
    """As in `tf.nn`, a list is always one of shards, and they must be of even sizes."""
    if len(dtypes := _dtypes_of(params)) > 1:
        raise TypeError(f"Shards must have one type, but have {', '.join(dtypes)}.")
    is_wrapped = isinstance(params, list) and len(params) == 1 and isinstance(params[0], TableOwner)
    table = table_of(params[0] if is_wrapped else params, as_in_tf_nn=True)
    if isinstance(table, ShardedTable):
        sizes = list(table.partition.sizes)
        if sizes != (even := list(Partition.of_rows(sum(sizes), len(sizes)).sizes)):
            raise ValueError(f"tf.nn takes shards of {even} rows here, but these have {sizes}.")
    return table


def _dtypes_of(params: Any) -> list[str]:
    """Of the shards that are TensorFlow's own. `tf.nn` has no rule for the other tables."""
    shards = shards_of(params) or [params]
    own = [shard for shard in shards if isinstance(shard, (tf.Tensor, tf.Variable))]
    return sorted({shard.dtype.base_dtype.name for shard in own})


def _pooling_of(combiner: str | None, max_norm: Any) -> Pooling:
    combiner = choice(
        "combiner", "mean" if combiner is None else combiner, ("mean", "sqrtn", "sum")
    )
    if tf.is_tensor(max_norm) and (known := tf.get_static_value(max_norm)) is not None:
        max_norm = float(known)
    return Pooling.of(combiner, max_norm=max_norm)


def _flat_weights(ids: Any, weights: Any, table: Table) -> tf.Tensor | None:
    """Checks the forms. Weights pair with ids by their order, not by their coordinates."""
    if not isinstance(ids, _SparseIds):
        raise TypeError(f"The ids must be a SparseTensor or a RaggedTensor, not {type(ids)}.")
    if weights is None:
        return None
    if not isinstance(weights, _SparseIds):
        raise TypeError(f"The weights must be None, sparse or ragged, not {type(weights)}.")
    are_ragged = isinstance(ids, tf.RaggedTensor) and isinstance(weights, tf.RaggedTensor)
    if are_ragged and len({ids.shape.rank, weights.shape.rank} - {None}) > 1:
        raise ValueError(f"The ids have shape {ids.shape}, but the weights {weights.shape}.")
    return as_weights(getattr(weights, "flat_values", weights.values), table.dtype)


def _check_same_layout(ids: _SparseIds, weights: _SparseIds) -> None:
    """As far as static shapes tell. A SparseTensor's `dense_shape` may differ."""
    if (is_ragged := isinstance(ids, tf.RaggedTensor)) != isinstance(weights, tf.RaggedTensor):
        kinds = type(ids).__name__, type(weights).__name__
        raise TypeError("The ids are a {}, so the weights must be too, not a {}.".format(*kinds))
    parts = [
        (each, each.flat_values) if is_ragged else (each.values, each.indices)
        for each in (ids, weights)
    ]
    for own, other in zip(*parts, strict=True):
        if not own.shape.is_compatible_with(other.shape):
            raise ValueError(
                "The weights must have an entry for each id, but the shapes "
                f"{other.shape} and {own.shape} are incompatible."
            )


def _check_same_dtype(params: Any, weights: _SparseIds) -> None:
    if others := [name for name in _dtypes_of(params) if name != weights.dtype.name]:
        raise ValueError(
            f"The weights are {weights.dtype.name}, but the table is {others[0]}. Cast the weights."
        )


def _axes_that_tf_nn_forgets(ids: _SparseIds) -> int:
    """How many of the safe lookup's first axes have no static size there."""
    if isinstance(ids, tf.RaggedTensor):
        return int(ids.shape.rank == 2)  # It takes no others.
    return 0 if tf.get_static_value(ids.dense_shape) is not None else (ids.shape.rank or 1) - 1


def _with_unknown(pooled: tf.Tensor, axes: int) -> tf.Tensor:
    """Forgets the static sizes of the first axes. An export has no use for that."""
    is_known = pooled.shape.rank and any(size is not None for size in pooled.shape[:axes])
    if tf.executing_eagerly() or may_be_converted.get() or not is_known:
        return pooled
    # Shape inference does not look through this op. LiteRT takes it only around a constant.
    shape = tf.compat.v1.placeholder_with_default(tf.shape(pooled, tf.int64), [pooled.shape.rank])
    reshaped = tf.reshape(pooled, shape)
    reshaped.set_shape([None] * axes + pooled.shape[axes:])
    return reshaped


def _pruned(lookup: Lookup, default_id: tf.Tensor | None) -> Lookup:
    table, bags, pooling = lookup
    conditions = [] if table.has_negative_ids else [bags.ids >= 0]
    if bags.weights is not None and pooling.combiner != "sum":
        conditions.append(bags.weights > 0)
    keep = functools.reduce(tf.logical_and, conditions, tf.ones_like(bags.ids, tf.bool))
    if default_id is not None:
        return Lookup(table, _fill_empty(keep_only(bags, keep), default_id), pooling)
    if table.has_negative_ids:
        return Lookup(table, keep_only(bags, keep), pooling) if conditions else lookup
    # Here -1 is free to be padding, which is cheaper than dropping entries.
    padded = tf.where(keep, bags.ids, tf.constant(-1, bags.ids.dtype))
    return Lookup(table, *renumbered(bags, pooling, padded))


def _fill_empty(bags: Bags, default_id: tf.Tensor) -> Bags:
    """Puts the id into each empty bag, with a weight of 1."""
    splits: tf.Tensor = bags.row_splits
    gaps = tf.cast(tf.equal(splits[1:], splits[:-1]), tf.int64)

    def fill(entries: tf.Tensor, filler: Any) -> tf.RaggedTensor:
        fillers = tf.fill([tf.reduce_sum(gaps)], tf.cast(filler, entries.dtype))
        halves = [
            tf.RaggedTensor.from_row_splits(entries, splits, validate=False),
            tf.RaggedTensor.from_row_lengths(fillers, gaps, validate=False),
        ]
        return tf.concat(halves, axis=1)

    ids = fill(bags.ids, default_id)
    weights = None if bags.weights is None else fill(bags.weights, 1).values
    return dataclasses.replace(bags, ids=ids.values, row_splits=ids.row_splits, weights=weights)
