"""The lookups. With `return_trainable`, each also returns what to give to an optimizer.

`partition_strategy` and `validate_indices` change nothing, as in Recommenders-Addons.
"""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _native
from tf_embeddingbag._bags import Bags, from_ordering, to_bags
from tf_embeddingbag._inputs import as_weights, with_values
from tf_embeddingbag._pooling import Pooling, choice
from tf_embeddingbag.compat.tfra._trainable import TrainableWrapper
from tf_embeddingbag.compat.tfra._variable import Variable
from tf_embeddingbag.dynamic import _lookup
from tf_embeddingbag.dynamic._keys import as_dense_keys, as_keys


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: Any = None,
    name: str | None = None,
    validate_indices: Any = None,
    max_norm: float | None = None,
    return_trainable: bool = False,
) -> Any:
    """A row for each id: `[*ids.shape, dim]`."""
    params = _one_variable(params)
    bags = Bags(as_dense_keys(ids, params.key_dtype)[..., None])
    pooling = Pooling.of("sum", max_norm=max_norm)
    return _pool(params, bags, pooling, name or "embedding_lookup", return_trainable)


# Rows and gradients are already sent once for each distinct id.
embedding_lookup_unique = embedding_lookup


def embedding_lookup_sparse(
    params: Any,
    sp_ids: tf.SparseTensor,
    sp_weights: tf.SparseTensor | None,
    partition_strategy: Any = None,
    name: str | None = "embedding_lookup_sparse",
    combiner: str = "mean",
    max_norm: float | None = None,
    return_trainable: bool = False,
) -> Any:
    """As in `tf.nn`: pools by the first index, and ends with the last row that has an id."""
    params = _one_variable(params)
    keys, weights = _sparse_inputs(params, sp_ids, sp_weights)
    ordering = _native.order_segments(keys.indices[:, 0], None)
    bags = from_ordering(ordering, keys.values, None if weights is None else weights.values)
    name = f"{name or 'embedding_lookup_sparse'}/embedding_lookup"
    return _pool(params, bags, _pooling(combiner, max_norm), name, return_trainable)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: tf.SparseTensor,
    sparse_weights: tf.SparseTensor | None = None,
    combiner: str = "mean",
    default_id: Any = None,
    name: str | None = "safe_embedding_lookup_sparse",
    partition_strategy: Any = None,
    max_norm: float | None = None,
    return_trainable: bool = False,
) -> Any:
    """As in `tf.nn`, but negative ids are keys like any other.

    It pools the last axis. Except under "sum", it leaves out weights that are not positive. An
    empty bag gives the row of `default_id`, or zeros.
    """
    params, pooling = _one_variable(embedding_weights), _pooling(combiner, max_norm)
    keys, weights = _sparse_inputs(params, sparse_ids, sparse_weights)
    if weights is not None and pooling.combiner != "sum":
        positive = weights.values > 0
        kept_weights = tf.sparse.retain(weights, positive).values
        keys = tf.sparse.retain(keys, positive)
        keys.set_shape(sparse_ids.shape)
        weights = with_values(keys, kept_weights)
    bags = to_bags(keys, weights, _native)
    if default_id is not None:
        bags = _fill_empty(bags, as_dense_keys(default_id, params.key_dtype))
    name = f"{name or 'safe_embedding_lookup_sparse'}/embedding_lookup_sparse/embedding_lookup"
    return _pool(params, bags, pooling, name, return_trainable)


def _pool(params: Variable, bags: Bags, pooling: Pooling, name: str, return_trainable: bool) -> Any:
    if params.table is not None:
        trainable = anchor = params.table.anchor.value
    else:
        scope = tf.compat.v1.get_variable_scope().name
        with tf.init_scope(), tf.compat.v1.name_scope(f"{scope}/{name}/".lstrip("/")):
            trainable = TrainableWrapper(params, bags.ids)
        anchor = trainable.as_anchor()
    rows = _lookup.pool(params.storage, anchor, bags, pooling)
    rows = bags.restore(params.noting_use(bags.ids, rows))
    return (rows, trainable) if return_trainable else rows


def _one_variable(params: Any) -> Variable:
    if isinstance(params, (list, tuple)) and len(params) == 1:
        (params,) = params
    if not isinstance(params, Variable):
        raise TypeError(f"params must be one Variable of compat.tfra, not {params!r}.")
    return params


def _pooling(combiner: str, max_norm: float | None) -> Pooling:
    return Pooling.of(choice("combiner", combiner, ("mean", "sqrtn", "sum")), max_norm=max_norm)


def _sparse_inputs(params: Variable, ids: Any, weights: Any) -> tuple[tf.SparseTensor, Any]:
    if not isinstance(ids, tf.SparseTensor) or not isinstance(weights, tf.SparseTensor | None):
        raise TypeError("The ids must be a SparseTensor, and so must any weights.")
    keys = as_keys(ids, params.key_dtype)
    if weights is None:
        return keys, None
    # Weights pair with ids by their order, as in tf.nn.
    return keys, with_values(keys, as_weights(weights.values, params.storage.options))


def _fill_empty(bags: Bags, key: tf.Tensor) -> Bags:
    """Puts the key into each empty bag, with a weight of 1."""
    assert bags.row_splits is not None
    gaps = tf.cast(tf.equal(bags.row_splits[1:], bags.row_splits[:-1]), tf.int64)

    def fill(entries: tf.Tensor, filler: Any) -> tf.RaggedTensor:
        fillers = tf.fill([tf.reduce_sum(gaps)], tf.cast(filler, entries.dtype))
        halves = [
            tf.RaggedTensor.from_row_splits(entries, bags.row_splits, validate=False),
            tf.RaggedTensor.from_row_lengths(fillers, gaps, validate=False),
        ]
        return tf.concat(halves, axis=1)

    ids = fill(bags.ids, key)
    weights = None if bags.weights is None else fill(bags.weights, 1).values
    return Bags(ids.values, ids.row_splits, weights, bags.checks, bags.restore)
