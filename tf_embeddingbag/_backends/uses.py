"""Where a sparse gradient comes from.

In a graph, a gradient that comes straight from lookups need never be stored: its update can work it
out again, row by row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.pooling import Pooling


class Use(NamedTuple):
    """A lookup, and the gradient of its result."""

    handle: tf.Tensor  # Of its table.
    bags: Bags
    pooling: Pooling
    upstream: tf.Tensor
    reader: tf.Operation | None = None  # The last op to read the table for it.
    counter: tf.Operation | None = None  # Counts its keys in a dynamic table.


class Penalty(NamedTuple):
    """The norms of some rows, and the gradient of those two numbers."""

    handle: tf.Tensor
    rows: tf.Tensor
    slopes: tf.Tensor
    reader: tf.Operation


def can_fuse(pooling: Pooling, dtype: tf.DType) -> bool:
    return pooling.is_linear and dtype in (tf.float32, tf.float64)


def remember(gradient: tf.IndexedSlices, uses: Sequence[Use | Penalty]) -> tf.IndexedSlices:
    """Notes that it is the sum of their gradients. Whatever changes it gives new tensors."""
    if tf.is_symbolic_tensor(gradient.values):
        gradient.values._uses = gradient.indices, tuple(uses)
    return gradient


def uses_of(gradient: Any) -> tuple[Any, ...]:
    """None of them, unless all are known."""
    indices, uses = getattr(getattr(gradient, "values", None), "_uses", (None, ()))
    return uses if uses and gradient.indices is indices else ()


def uses_to_fuse(gradient: tf.IndexedSlices, handle: tf.Tensor) -> tuple[Any, ...]:
    """For an update of this table, here. None of them if the gradient is stored anyway."""
    if not (uses := uses_of(gradient)) or gradient.values.consumers():
        return ()
    if gradient.values.graph is not tf.compat.v1.get_default_graph():
        return ()
    return uses if all(use.handle is tf.convert_to_tensor(handle) for use in uses) else ()
