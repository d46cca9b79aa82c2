"""Sparse updates by the compiled ops."""

import tensorflow as tf

from tf_embeddingbag._library import ops
from tf_embeddingbag.optimizers._update import Update


def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
    indices, values = ops.merge_slices(gradient.indices, gradient.values, rows)
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def apply(update: Update, gradient: tf.IndexedSlices) -> None:
    ops.resource_sparse_update(
        update.table.handle,
        [slot.handle for slot in update.slots],
        gradient.indices,
        gradient.values,
        update.learning_rate,
        update.earlier_steps,
        update.weight_decay,
        update.settings,
        T=update.table.dtype,
        rule=update.rule,
        seed=update.seed,
    )
