"""What Keras asks of a layer that takes ids: masks, single items, and lost sparseness."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._inputs import AnyTensor, as_any_tensor, cast, with_values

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
        return with_values(ids, tf.where(keep, ids.values, filler))
    if not ids.shape[: mask.shape.rank].is_compatible_with(mask.shape):
        raise ValueError(f"A mask of shape {mask.shape} does not fit indices of shape {ids.shape}.")
    while mask.shape.rank < ids.shape.rank:
        mask = tf.expand_dims(mask, axis=-1)
    return tf.where(mask, ids, filler)


def as_single_bags(tensor: AnyTensor) -> AnyTensor:
    """Adds a last axis, so that each id, or its weight, is a bag of its own."""
    if isinstance(tensor, tf.SparseTensor):
        expanded = tf.sparse.expand_dims(tensor, axis=-1)
        expanded.set_shape(tensor.shape.concatenate([1]))
        return expanded
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.with_flat_values(tf.expand_dims(tensor.flat_values, axis=-1))
    return tf.expand_dims(tensor, axis=-1)


def warn_if_padded(
    ids: AnyTensor, layer: str, padding_index: int | str | None, rows: int | None = None
) -> None:
    filler = _was_padded_with(ids)
    if filler is not None and filler != padding_index and (rows is None or 0 <= filler < rows):
        warnings.warn(
            f"The ids of layer {layer!r} were sparse, and were padded with id {filler!r}, which is "
            "pooled like any other. Keras does that unless the keras.Input has sparse=True. If the "
            f"padding is meant, pass padding_index={filler!r}.",
            stacklevel=2,
        )


def _was_padded_with(ids: AnyTensor) -> Any:
    """The id that filled the gaps, if the graph shows that `ids` was sparse and was made dense."""
    if not tf.is_symbolic_tensor(ids):
        return None
    op = ids.op
    while op.type in ("Cast", "EnsureShape", "Identity", "Reshape"):
        op = op.inputs[0].op
    filler = tf.get_static_value(op.inputs[3]) if op.type == "SparseToDense" else None
    if filler is None:
        return None
    return (
        tf.compat.as_str_any(np.asarray(filler).item()) if ids.dtype == tf.string else int(filler)
    )
