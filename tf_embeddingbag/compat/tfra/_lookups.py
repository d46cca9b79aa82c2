"""The lookups. With `return_trainable`, each also returns what to give to an optimizer.

`partition_strategy` and `validate_indices` change nothing, as in Recommenders-Addons.
"""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _sparse_bags
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._pooling import Pooling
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
    params, pooling = _one_variable(params), _sparse_bags.pooling_of(combiner, max_norm)
    weights = _sparse_bags.flat_weights(sp_ids, sp_weights, params.storage.options)
    bags = _sparse_bags.by_first_axis(as_keys(sp_ids, params.key_dtype), weights, _lookup.backend())
    name = f"{name or 'embedding_lookup_sparse'}/embedding_lookup"
    return _pool(params, bags, pooling, name, return_trainable)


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
    """As in `tf.nn`, but negative ids are keys like any other."""
    params, pooling = _one_variable(embedding_weights), _sparse_bags.pooling_of(combiner, max_norm)
    weights = _sparse_bags.flat_weights(sparse_ids, sparse_weights, params.storage.options)
    keys = as_keys(sparse_ids, params.key_dtype)
    default = None if default_id is None else as_dense_keys(default_id, params.key_dtype)
    bags, pooling = _sparse_bags.by_last_axis(
        keys, weights, _lookup.backend(), pooling, default, prunes_ids=False
    )
    name = f"{name or 'safe_embedding_lookup_sparse'}/embedding_lookup_sparse/embedding_lookup"
    return _pool(params, bags, pooling, name, return_trainable)


def _pool(params: Variable, bags: Bags, pooling: Pooling, name: str, return_trainable: bool) -> Any:
    if params.table is not None:
        trainable, anchor = params.table.anchor.value, params.table._anchor_to_train()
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
