"""Sparse updates by the compiled ops."""

import collections
import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._library import ops
from tf_embeddingbag._lookup_ops import attributes_of_table
from tf_embeddingbag.optimizers._update import Update

# Those that ResourceEmbeddingBagUpdate takes. The others get a gradient, and then an update.
_FUSED_COMBINERS = (b"sum", b"mean", b"sqrtn")


class _Fused(NamedTuple):
    """An update that works out its own gradient, from the arguments of the `source` op."""

    update: Update
    lookup: dict[str, Any]
    source: tf.Operation


_held = contextvars.ContextVar[list[_Fused] | None]("held_updates", default=None)


def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
    indices, values = ops.merge_slices(gradient.indices, gradient.values, rows)
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def apply(update: Update, gradient: tf.IndexedSlices) -> None:
    if lookup := _lookup_behind(gradient, update.table):
        fused = _Fused(update, lookup, gradient.values.op)
        if (held := _held.get()) is None:
            _apply_fused([fused])
        else:
            held.append(fused)
    else:
        slots = [slot.handle for slot in update.slots]
        ops.resource_sparse_update(
            update.table.handle, slots, *_before_merging(gradient), **update.step_arguments()
        )


def _before_merging(gradient: tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
    """An update adds up repeated rows as it goes, which spares storing their sums."""
    values = gradient.values
    is_merged = tf.is_symbolic_tensor(values) and values.op.type == "MergeSlices"
    if is_merged and gradient.indices is values.op.outputs[0] and not values.consumers():
        return values.op.inputs[0], values.op.inputs[1]
    return gradient.indices, values


@contextlib.contextmanager
def joining_updates() -> Iterator[None]:
    """Holds back one optimizer's updates, so that the tables of a lookup share one op here too."""
    held: list[_Fused] = []
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
    calls = collections.defaultdict(list)
    for fused in held:
        # In one step, only the decay can differ between variables. An unknown one stands alone.
        decay = tf.get_static_value(fused.update.weight_decay)
        calls[fused.source, object() if decay is None else float(decay)].append(fused)
    for call in calls.values():
        _apply_fused(call)


def _apply_fused(call: list[_Fused]) -> None:
    first = call[0]
    arguments = {name: [fused.lookup[name] for fused in call] for name in first.lookup}
    arguments |= first.update.step_arguments()
    del arguments["T"]  # The op infers it.
    tables = [fused.update.table.handle for fused in call]
    slots = [slot.handle for fused in call for slot in fused.update.slots]
    # The gradient op still runs first, for any weights, but skips the outputs that nobody reads.
    with tf.control_dependencies([first.source]):
        ops.resource_embedding_bag_update(tables, slots, **arguments)


def _lookup_behind(gradient: tf.IndexedSlices, table: tf.Variable) -> dict[str, Any] | None:
    """The arguments of the lookup whose gradient this is, if nothing else needs it to be stored."""
    values = gradient.values
    if not tf.is_symbolic_tensor(values) or values.op.type != "ResourceEmbeddingBagGrad":
        return None
    op, i = values.op, values.value_index
    count = op.get_attr("N")
    if i >= count or op.graph is not tf.compat.v1.get_default_graph() or values.consumers():
        return None
    handle, indices, row_splits, weights, max_norm, upstream, _ = op.inputs[i::count]
    attributes = attributes_of_table(op, i)
    if (
        gradient.indices is op.outputs[2 * count + i]
        and handle is tf.convert_to_tensor(table.handle)
        and attributes["combiner"] in _FUSED_COMBINERS
        and tf.get_static_value(max_norm) == math.inf
    ):
        inputs = {"indices": indices, "row_splits": row_splits, "weights": weights}
        return {**inputs, "grad": upstream, **attributes}
    return None
