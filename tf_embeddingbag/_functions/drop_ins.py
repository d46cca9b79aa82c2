"""The sparse lookups of `tf.nn`, with its signatures and its results, quirks included."""

import dataclasses
import functools
from typing import Any, TypeAlias

import tensorflow as tf

from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._inputs.arguments import choice
from tf_embeddingbag._inputs.bags import Bags, keep_only, renumbered, to_bags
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
        if isinstance(ids, tf.SparseTensor):
            return Lookup(table, table.backend.bags_by_first_axis(ids, weights), pooling).run()
        ids = ids.merge_dims(1, -1)
        splits = tf.cast(ids.row_splits, tf.int64)
        splits = splits[: tf.math.count_nonzero(splits < splits[-1]) + 1]
        weights = None if weights is None else tf.reshape(weights, [-1])
        return Lookup(table, Bags(ids.values, splits, weights), pooling).run()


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
        table = _table_of(embedding_weights)
        flat, ids = _flat_weights(sparse_ids, sparse_weights, table), table.as_ids(sparse_ids)
        weights = None if flat is None else map_values(lambda _: flat, ids)
        lookup = Lookup(table, to_bags(ids, weights, table.backend.order_sparse), pooling)
        return _pruned(lookup, None if default_id is None else table.as_ids(default_id)).run()


def _table_of(params: Any) -> Table:
    """As in `tf.nn`, a list is always one of shards, and they must be of even sizes."""
    is_wrapped = isinstance(params, list) and len(params) == 1 and isinstance(params[0], TableOwner)
    table = table_of(params[0] if is_wrapped else params, as_in_tf_nn=True)
    if isinstance(table, ShardedTable):
        sizes = list(table.partition.sizes)
        if sizes != (even := list(Partition.of_rows(sum(sizes), len(sizes)).sizes)):
            raise ValueError(f"tf.nn takes shards of {even} rows here, but these have {sizes}.")
    return table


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
    return as_weights(getattr(weights, "flat_values", weights.values), table.dtype)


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
