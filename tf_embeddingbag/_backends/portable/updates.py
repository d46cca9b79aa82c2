"""Sparse updates in stock ops with static shapes. Rounding mirrors kernels/core/rounding.h.

Every entry of the gradient is kept, and given the sum for its id. Entries with one id then compute
and write equal rows. XLA cannot refuse a bad index, so besides being asserted it is dropped.
"""

from typing import NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.portable.rules import RULES, Scalars, per_row
from tf_embeddingbag._backends.requests import Step
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag._inputs.tensors import shape_of


class _Sorted(NamedTuple):
    ids: tf.Tensor  # Ascending. All are -1 if no index names a row.
    is_first: tf.Tensor  # Of its id.
    group: tf.Tensor  # Numbers the distinct ids.
    sums: tf.Tensor


def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
    """The first entry for each id holds its sum, and the others zeros."""
    entries = _sort(gradient, rows)
    values = _select(entries.is_first, entries.sums)
    return tf.IndexedSlices(values, entries.ids, gradient.dense_shape)


def apply(table: tf.Variable, step: Step, gradient: tf.IndexedSlices) -> None:
    entries = _sort(gradient, shape_of(table)[0])
    ids = tf.maximum(entries.ids, 0)
    # Or a gradient of the wrong shape could be broadcast.
    sums = tf.ensure_shape(entries.sums, tf.TensorShape([None]).concatenate(table.shape[1:]))
    with tf.control_dependencies([sums]):
        old = [tf.gather(variable, ids) for variable in (table, *step.slots)]
    new = new_rows(step, sums, old, entries.group)
    is_sound = tf.reduce_all(entries.ids >= 0)
    for variable, before, after in zip((table, *step.slots), old, new, strict=True):
        variable.scatter_update(tf.IndexedSlices(tf.where(is_sound, after, before), ids))


def apply_to_distinct(table: tf.Variable, step: Step, gradient: tf.IndexedSlices) -> None:
    """Its indices are known to be distinct rows. Readers see the table before or after."""
    ids, variables = gradient.indices, (table, *step.slots)
    sums = tf.ensure_shape(gradient.values, tf.TensorShape([None]).concatenate(table.shape[1:]))
    with tf.control_dependencies([sums]):
        old = [tf.gather(variable, ids) for variable in variables]
    for variable, rows in zip(variables, new_rows(step, sums, old), strict=True):
        tf.raw_ops.ResourceScatterNdUpdate(ref=variable.handle, indices=ids[:, None], updates=rows)


def apply_to_scalar(table: tf.Variable, step: Step, gradient: tf.Tensor) -> None:
    """For a variable without rows, as a table of one."""
    variables = (table, *step.slots)
    old = [tf.reshape(variable, [1]) for variable in variables]
    new = new_rows(step, tf.reshape(gradient, [1]), old)
    for variable, after in zip(variables, new, strict=True):
        variable.assign(after[0])


def new_rows(
    step: Step, gradient: tf.Tensor, old: list[tf.Tensor], group: tf.Tensor | None = None
) -> list[tf.Tensor]:
    """For the table and then each slot. The entries of one `group` are rounded alike."""
    rate = tf.cast(step.learning_rate, tf.float64)
    weights = tf.cast(old[0], gradient.dtype)
    if tf.get_static_value(step.weight_decay) != 0:
        weights -= weights * tf.cast(step.weight_decay * rate, gradient.dtype)
    scalars = Scalars(rate, step.earlier_steps, tf.unstack(step.settings), gradient.dtype)
    new = (step.formula or RULES[step.rule])(scalars, gradient, weights, *old[1:])
    if old[0].dtype != gradient.dtype:
        seed = tf.stack([tf.constant(step.seed, tf.int64), step.earlier_steps])
        noise = tf.random.stateless_uniform(tf.shape(gradient), seed)
        noise = noise if group is None else tf.gather(noise, group)
        new[0] = _round_stochastically(new[0], noise, old[0].dtype)
    return new


def _sort(gradient: tf.IndexedSlices, rows: tf.Tensor) -> _Sorted:
    ids = tf.cast(tf.ensure_shape(gradient.indices, [None]), tf.int64)
    inside = (ids >= 0) & (ids < rows)
    fits = tf.equal(tf.size(ids), tf.shape(gradient.values)[0])
    if tf.get_static_value(fits) is False:
        raise ValueError("The gradient's values must have a row for each of its indices.")
    checks = [
        Check(tf.reduce_all(inside), ["The gradient has an index outside the table's rows:", rows]),
        Check(fits, ["The gradient's values must have a row for each of its indices."]),
    ]
    with asserting(checks):
        # A bad entry becomes a zero for a row that is updated anyway.
        stand_in = tf.reduce_max(tf.where(inside, ids, tf.constant(-1, tf.int64)))
        ids = tf.where(inside, ids, stand_in)
        order = tf.argsort(ids, stable=True)
        ids = tf.gather(ids, order)
        values = tf.gather(_select(inside, gradient.values), order)
    is_first = tf.not_equal(ids, tf.concat([[-2], ids], axis=0)[:-1])
    group = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    sums = tf.math.unsorted_segment_sum(values, group, tf.size(ids))
    return _Sorted(ids, is_first, group, tf.gather(sums, group))


def _select(chosen: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Zeroes the other rows."""
    return tf.where(per_row(chosen, rows), rows, tf.zeros([], rows.dtype))


def _round_stochastically(values: tf.Tensor, noise: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    epsilon, smallest_gap = (2.0**-10, 2.0**-24) if dtype == tf.float16 else (2.0**-7, 2.0**-126)
    exponent_bits = tf.bitwise.bitwise_and(tf.bitcast(values, tf.int32), 0x7F800000)
    binade = tf.minimum(tf.bitcast(exponent_bits, tf.float32), 2.0**127)
    gap = tf.maximum(binade * epsilon, smallest_gap)
    steps = values / gap
    below = tf.floor(steps)
    return tf.cast(tf.where(noise < steps - below, below + 1, below) * gap, dtype)
