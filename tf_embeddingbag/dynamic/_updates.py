"""The ways in which a step of an optimizer reaches the shards of dynamic tables."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.compiled.calls import run_fused
from tf_embeddingbag._backends.portable.updates import new_rows
from tf_embeddingbag._backends.requests import Step, grouped
from tf_embeddingbag._backends.uses import Use, uses_to_fuse
from tf_embeddingbag._framework import tracing
from tf_embeddingbag._framework.library import ops
from tf_embeddingbag._inputs.tensors import as_float64
from tf_embeddingbag.dynamic._storage import Storage


def apply(updates: Sequence[tuple[Storage, Step, tf.IndexedSlices]]) -> None:
    """To distinct tables. Also a shard without keys takes the step, so that its own keys age."""
    fused = []
    for storage, step, gradient in updates:
        if step.formula:
            _by_formula(storage, step, gradient)
        elif uses := uses_to_fuse(gradient, storage.handles[0]):
            fused.append((storage, step, uses))
        else:
            _from_slices(storage, step, gradient)
    for group in grouped(fused, _kind):
        _from_uses(*zip(*group, strict=True))


def _kind(update: tuple[Storage, Step, Sequence[Use]]) -> Any:
    storage, step, uses = update
    return storage.options.dtype, storage.shards[0].device, step.kind(), _are_to_count(uses)


def _are_to_count(uses: Sequence[Use]) -> bool:
    """Whether all of them are, and no earlier update has seen to it."""
    return all(use.counter is not None and use.counter.inputs[1].shape != [0] for use in uses)


def _from_uses(storages: Sequence[Storage], steps: Sequence[Step], uses: Sequence[Any]) -> None:
    """The op groups the keys anyway, so it takes over their counting from the gradient."""
    if counts := _are_to_count(uses[0]):
        for use in (use for own in uses for use in own):
            tracing.starve(use.counter)
    run_fused(
        ops.dynamic_embedding_bag_update,
        uses,
        [storage.handles[0] for storage in storages],
        as_float64(steps[0].initial_slots),
        uses=list(map(len, uses)),
        counts_occurrences=counts,
        **steps[0].op_arguments(),
    )


def _from_slices(storage: Storage, step: Step, gradient: tf.IndexedSlices) -> None:
    keys, values = [gradient.indices], [gradient.values]
    if len(storage.shards) > 1:
        keys, values = _merged_shares(storage, gradient)
    initial = as_float64(step.initial_slots)
    for share in zip(storage.handles, keys, values, strict=True):
        ops.dynamic_table_update(*share, initial, T=storage.options.dtype, **step.op_arguments())


def _by_formula(storage: Storage, step: Step, gradient: tf.IndexedSlices) -> None:
    """Gathers the rows and slots, steps on them in stock ops, and writes them back."""
    names = [f"{step.rule}/{i}" for i in range(len(step.initial_slots))]
    initial, dtypes = as_float64(step.initial_slots), (storage.options.dtype, gradient.dtype)
    for handle, keys, sums in zip(storage.handles, *_merged_shares(storage, gradient), strict=True):
        rows, slots = ops.dynamic_table_read_state(handle, keys, initial, *dtypes, names)
        shape = [None, storage.options.dim]
        old = [tf.ensure_shape(own, shape) for own in (rows, *tf.unstack(slots, len(names)))]
        for i, first in enumerate(step.initial_slots, 1):
            if math.isnan(first):  # Such a slot starts from the row.
                old[i] = tf.where(tf.math.is_nan(old[i]), tf.cast(old[0], old[i].dtype), old[i])
        rows, *new_slots = new_rows(step, tf.ensure_shape(sums, shape), old)
        slots = tf.stack(new_slots) if names else slots
        ops.dynamic_table_write_state(handle, keys, initial, rows, slots, names)


def _merged_shares(storage: Storage, gradient: tf.IndexedSlices) -> tuple[list[Any], list[Any]]:
    split = storage.partition.split(gradient.indices)
    return split.ids(), split.shares(split.sums(gradient.values))
