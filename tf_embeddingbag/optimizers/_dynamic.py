"""Sparse updates of a dynamic table."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs import accumulator_dtype
from tf_embeddingbag._library import ops
from tf_embeddingbag.dynamic._storage import Storage
from tf_embeddingbag.optimizers._update import Update, as_float64


def conform(gradient: Any, storage: Storage, name: str) -> tf.IndexedSlices:
    """Gives the slices the types that the ops take."""
    if not isinstance(gradient, tf.IndexedSlices):
        raise ValueError(
            f"The gradient of the dynamic table {name} was made dense, which lost its keys. A "
            "regularizer does that, and so does a lookup inside tf.while_loop or tf.map_fn, or "
            "inside a tf.function under a persistent tape."
        )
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
