"""The sparse lookups of `tf.nn`, with its signatures and its results."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _shards, _sparse_bags
from tf_embeddingbag._sources import FixedRows, RowOwner, RowSource, source_of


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
    pooling = _sparse_bags.pooling_of(combiner, max_norm)
    with tf.name_scope(name or "embedding_lookup_sparse"):
        table = _source_of(params)
        weights = _sparse_bags.flat_weights(sp_ids, sp_weights, table)
        bags = _sparse_bags.by_first_axis(table.as_ids(sp_ids), weights, table.backend)
        return table.pool(bags, pooling)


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
    pooling = _sparse_bags.pooling_of(combiner, max_norm)
    with tf.name_scope(name or "safe_embedding_lookup_sparse"):
        table = _source_of(embedding_weights)
        weights = _sparse_bags.flat_weights(sparse_ids, sparse_weights, table)
        default = None if default_id is None else table.as_ids(default_id)
        bags, pooling = _sparse_bags.by_last_axis(
            table.as_ids(sparse_ids),
            weights,
            table.backend,
            pooling,
            default,
            prunes_ids=not table.has_negative_ids,
        )
        return bags.restore(table.pool(bags, pooling))


def _source_of(params: Any) -> RowSource:
    """As in `tf.nn`, a list is always one of shards, and they must be of even sizes."""
    only = params[0] if isinstance(params, list) and len(params) == 1 else params
    if isinstance(only, RowOwner):
        return source_of(only)
    shards = _shards.from_list(params)
    if len(shards) > 1:
        sizes = [shard.shape[0] for shard in shards]
        if sizes != (even := _shards.even_sizes(sum(sizes), len(shards))):
            raise ValueError(f"tf.nn takes shards of {even} rows here, but these have {sizes}.")
    return FixedRows(params, shards)
