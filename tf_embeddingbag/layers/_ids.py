"""What Keras asks of a layer that takes ids: masks, and single items."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs.tensors import AnyTensor, as_any_tensor, cast, map_values

# Marks left-out entries where the layer has no padding_index. No table has this row.
FALLBACK_PADDING = tf.int64.min


def as_mask(mask: Any) -> AnyTensor | None:
    """For ids in nested lists, Keras passes the same nesting of None."""
    if not tf.is_tensor(mask) and all(leaf is None for leaf in tf.nest.flatten(mask)):
        return None
    return cast(as_any_tensor(mask), tf.bool)


def apply_mask(ids: AnyTensor, mask: AnyTensor, padding: int) -> AnyTensor:
    """Replaces masked ids with `padding`. A mask of lower rank masks whole bags."""
    ids = cast(ids, tf.int64)
    filler = tf.constant(padding, tf.int64)
    if isinstance(mask, tf.SparseTensor):
        mask = tf.sparse.to_dense(tf.sparse.reorder(mask))
    if isinstance(ids, tf.SparseTensor):
        keep = tf.gather_nd(mask, ids.indices[:, : mask.shape.rank])
        return map_values(lambda values: tf.where(keep, values, filler), ids)
    if not ids.shape[: mask.shape.rank].is_compatible_with(mask.shape):
        raise ValueError(f"A mask of shape {mask.shape} does not fit indices of shape {ids.shape}.")
    while mask.shape.rank < ids.shape.rank:
        mask = tf.expand_dims(mask, axis=-1)
    return tf.where(mask, ids, filler)


def as_single_bags(tensor: AnyTensor | None) -> Any:
    """Adds a last axis, so that each id, or its weight, is a bag of its own."""
    if isinstance(tensor, tf.SparseTensor):
        expanded = tf.sparse.expand_dims(tensor, axis=-1)
        expanded.set_shape(tensor.shape.concatenate([1]))
        return expanded
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.with_flat_values(tf.expand_dims(tensor.flat_values, axis=-1))
    return None if tensor is None else tf.expand_dims(tensor, axis=-1)


def entries_that_count(
    ids: AnyTensor, paddings: Sequence[int | str], masks: Sequence[Any], rows: int | None = None
) -> AnyTensor | None:
    """In the form of the ids, 0 for each that is left out. None if none can be.

    With `rows`, ids outside those are left out too.
    """
    shown = [mask for mask in map(as_mask, masks) if mask is not None]
    if not (paddings or shown or rows):
        return None

    def counts(values: tf.Tensor) -> tf.Tensor:
        is_text = values.dtype == tf.string
        values = values if is_text else tf.cast(values, tf.int64)
        kept = (values >= 0) & (values < rows) if rows else tf.ones_like(values, tf.bool)
        for padding in paddings:
            if isinstance(padding, str) == is_text:
                kept &= tf.not_equal(values, padding)
        return tf.cast(kept, tf.int64)

    kept = map_values(counts, ids)
    for mask in shown:
        kept = apply_mask(kept, mask, 0)
    return kept


def to_keras_mask(ids: AnyTensor, kept: AnyTensor | None) -> tf.Tensor | tf.RaggedTensor | None:
    """For a vector for each id. Those of sparse ids are dense, so the gaps are masked too."""
    if not isinstance(ids, tf.SparseTensor):
        return None if kept is None else kept > 0
    values = tf.ones_like(ids.values, tf.int64) if kept is None else kept.values
    return tf.ensure_shape(tf.scatter_nd(ids.indices, values, ids.dense_shape) > 0, ids.shape)
