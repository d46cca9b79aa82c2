"""The lookups. With `return_trainable`, each also returns what to give to an optimizer.

`partition_strategy` and `validate_indices` change nothing, as in Recommenders-Addons.
"""

from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from tf_embeddingbag.compat._core import KeyedTable, tf1
from tf_embeddingbag.compat.tfra._modes import is_training
from tf_embeddingbag.compat.tfra._variable import Variable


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
    use = _Use(params, name or "embedding_lookup", return_trainable)
    keys = use.storage.dense_keys(ids)
    if use.variable.value_dtype.is_integer and max_norm is None:
        use.begin(keys)
        return use.result(use.variable.lookup(keys))
    return use.result(eb.embedding_bag(keys[..., None], use, max_norm=max_norm))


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
    use = _Use(params, f"{name or 'embedding_lookup_sparse'}/embedding_lookup", return_trainable)
    return use.result(eb.embedding_lookup_sparse(use, sp_ids, sp_weights, combiner, max_norm))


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
    name = f"{name or 'safe_embedding_lookup_sparse'}/embedding_lookup_sparse/embedding_lookup"
    use = _Use(embedding_weights, name, return_trainable)
    arguments = (sparse_ids, sparse_weights, combiner, default_id, max_norm)
    return use.result(eb.safe_embedding_lookup_sparse(use, *arguments))


class TrainableWrapper(tf1.ResourceVariable):
    """A variable without rows. Its gradient is `tf.IndexedSlices` with keys for indices.

    Attributes:
        params: The `Variable` that it stands for.
        ids: The keys that were looked up.
    """

    def __init__(self, params: Any, ids: tf.Tensor) -> None:
        names = tf.compat.v1.GraphKeys
        with tf.device(None):  # Not on a parameter server.
            super().__init__(
                lambda: tf.zeros([0, params.dim], params.value_dtype),
                trainable=params.trainable,
                collections=[names.LOCAL_VARIABLES],
                name="TrainableWrapper",
            )
        self.params, self.ids = params, ids

    def size(self) -> tf.Tensor:
        """That of its table."""
        return self.params.size()

    def update_op(self, v0: Any = None) -> Any:
        """Inserts the ids that the table lacks, as they read, and tells the restrict policy of all.

        A training step needs no call of this, and `v0` changes nothing.
        """
        keys, policy = tf.reshape(self.ids, [-1]), self.params.restrict_policy
        rows, exists = self.params.lookup(keys, return_exists=True)
        insertion = self.params.upsert(*(tf.boolean_mask(each, ~exists) for each in (keys, rows)))
        return tf.group(insertion, [] if policy is None else policy.apply_update(keys))

    def as_anchor(self) -> tf.Tensor:
        """Its value, whether or not a session has initialized local variables."""
        return tf.convert_to_tensor(self.assign(tf.zeros(self.shape, self.dtype)))


class _Use(KeyedTable):
    """One lookup in a `Variable`. In a TF 1 graph, it has a trainable of its own."""

    def __init__(self, params: Any, name: str, return_trainable: bool) -> None:
        if isinstance(params, (list, tuple)) and len(params) == 1:
            (params,) = params
        if not isinstance(params, Variable):
            raise TypeError(f"params must be one Variable of compat.tfra, not {params!r}.")
        super().__init__(params.storage)
        self.variable, self.name, self._returns_trainable = params, name, return_trainable

    def begin(self, keys: tf.Tensor) -> None:
        """Finds or makes the trainable, and in training leads the gradient to it."""
        store = self.variable.trainable_store
        if (table := self.variable.table) is not None:
            self.trainable = store[self.name] = table.anchor.value
            self.anchor = table._table().anchor if is_training() else None
            return
        scope = tf.compat.v1.get_variable_scope().name
        with tf.init_scope(), tf.compat.v1.name_scope(f"{scope}/{self.name}/".lstrip("/")):
            self.trainable = TrainableWrapper(self.variable, keys)
        store[self.trainable.name if self.name in store else self.name] = self.trainable
        self.anchor = self.trainable.as_anchor() if is_training() else None

    def pool(self, bags: Any, pooling: Any) -> tf.Tensor:
        if (dtype := self.variable.value_dtype).is_integer:
            raise TypeError(
                f"{self.variable.name} holds {dtype.name}, which cannot be pooled or clipped. Use "
                "embedding_lookup without max_norm, and cast its result."
            )
        self.begin(bags.ids)
        return self.variable.noting_use(bags.ids, super().pool(bags, pooling))

    def result(self, rows: Any) -> Any:
        return (rows, self.trainable) if self._returns_trainable else rows
