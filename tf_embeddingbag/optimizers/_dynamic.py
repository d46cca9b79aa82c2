"""Sparse updates of a dynamic table."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs import accumulator_dtype
from tf_embeddingbag._library import ops
from tf_embeddingbag.dynamic._anchor import DENSE_GRADIENT, Anchor, anchor_or_same, without_repeats
from tf_embeddingbag.dynamic._storage import Storage
from tf_embeddingbag.optimizers._update import Update, as_float64


def join_pairs(grads: Sequence[Any], variables: Sequence[Any] | None) -> tuple[Any, Any]:
    """Lists each dynamic table once, by its anchor, with all of its gradients."""
    if variables is None or len(variables := list(variables)) != len(grads):  # For Keras to judge.
        return grads, variables
    joined: dict[Any, tuple[Any, Any]] = {}
    for i, (gradient, given) in enumerate(without_repeats(zip(grads, variables, strict=True))):
        variable = anchor_or_same(given)
        is_sparse = isinstance(variable, Anchor) and isinstance(gradient, tf.IndexedSlices)
        place = ("table", id(variable)) if is_sparse else i
        joined[place] = (
            concat([joined[place][0], gradient]) if place in joined else gradient,
            variable,
        )
    return [pair[0] for pair in joined.values()], [pair[1] for pair in joined.values()]


def concat(gradients: Sequence[tf.IndexedSlices]) -> tf.IndexedSlices:
    values = tf.concat([gradient.values for gradient in gradients], axis=0)
    keys = tf.concat([gradient.indices for gradient in gradients], axis=0)
    return tf.IndexedSlices(values, keys, gradients[0].dense_shape)


def conform(gradient: Any, storage: Storage) -> tf.IndexedSlices:
    """Gives the slices the types that the ops take."""
    if not isinstance(gradient, tf.IndexedSlices):
        raise ValueError(DENSE_GRADIENT)
    dtype = accumulator_dtype(storage.options.dtype)
    values = tf.cast(tf.convert_to_tensor(gradient.values, dtype_hint=dtype), dtype)
    shape = tf.constant([0, storage.options.dim])
    return tf.IndexedSlices(values, tf.cast(gradient.indices, tf.int64), shape)


def merge(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    keys, values, _ = _merge_by_shard(gradient, 1)
    return tf.IndexedSlices(values, keys, gradient.dense_shape)


def apply(
    update: Update, initial_slots: Sequence[float], storage: Storage, gradient: tf.IndexedSlices
) -> None:
    count = len(storage.shards)
    shares = [[gradient.indices], [gradient.values]]
    if count > 1:
        *merged, sizes = _merge_by_shard(gradient, count)
        shares = [tf.split(tensor, sizes, num=count) for tensor in merged]
    # Also a shard without keys takes the step, so that its own keys age.
    for share in zip(storage.handles, *shares, strict=True):
        ops.dynamic_table_update(*share, as_float64(list(initial_slots)), **update.step_arguments())


def _merge_by_shard(gradient: tf.IndexedSlices, shards: int) -> list[tf.Tensor]:
    unique = ops.unique_keys(gradient.indices, shards)
    count = tf.size(unique.unique_keys, tf.int64)
    _, values = ops.merge_slices(unique.numbers, gradient.values, count)
    return [unique.unique_keys, values, unique.shard_sizes]
