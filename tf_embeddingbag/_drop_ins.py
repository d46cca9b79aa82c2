"""The sparse lookups of `tf.nn`, with its signatures and its results."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _shards, _sparse_bags
from tf_embeddingbag._backend import Backend, backend_for
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._inputs import AnyTensor, as_ids, as_read
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag.dynamic import _lookup
from tf_embeddingbag.dynamic._keys import as_keys
from tf_embeddingbag.dynamic._table import DynamicTable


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
        table = _table_of(params)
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
        table = _table_of(embedding_weights)
        weights = _sparse_bags.flat_weights(sparse_ids, sparse_weights, table)
        default = None if default_id is None else table.as_ids(default_id)
        bags, pooling = _sparse_bags.safely(
            table.as_ids(sparse_ids),
            weights,
            table.backend,
            pooling,
            default,
            isinstance(table, _Fixed),
        )
        return bags.restore(table.pool(bags, pooling))


class _Fixed:
    def __init__(self, params: Any) -> None:
        self._shards = _shards.from_list(params)
        self._params = params
        self.dtype = self._shards[0].dtype
        self.backend: Backend = backend_for(self._shards[0])
        if (count := len(self._shards)) > 1:
            sizes = [shard.shape[0] for shard in self._shards]
            if sizes != (even := _shards.even_sizes(sum(sizes), count)):
                raise ValueError(f"tf.nn takes shards of {even} rows here, but these have {sizes}.")

    def as_ids(self, ids: Any) -> AnyTensor:
        return as_ids(ids)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        return as_read(_shards.pool(self._shards, bags, pooling), self._params)


class _Dynamic:
    def __init__(self, table: DynamicTable) -> None:
        self._table = table
        self.dtype = table.storage.options.dtype
        self.backend = _lookup.backend()

    def as_ids(self, ids: Any) -> AnyTensor:
        return as_keys(ids, self._table.storage.options.key_dtype)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        return _lookup.pool(self._table.storage, self._table.anchor, bags, pooling)


def _table_of(params: Any) -> _Fixed | _Dynamic:
    if isinstance(params, list) and len(params) == 1 and isinstance(params[0], DynamicTable):
        (params,) = params
    return _Dynamic(params) if isinstance(params, DynamicTable) else _Fixed(params)
