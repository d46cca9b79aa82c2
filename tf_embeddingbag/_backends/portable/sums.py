"""Sums a sparse tensor that is given as its parts."""

import math

import tensorflow as tf

from tf_embeddingbag._backends.requests import Parts, Sums
from tf_embeddingbag._inputs.checks import Check, are_equal, asserting, first_culprit, gated
from tf_embeddingbag._inputs.tensors import shape_of


def checks_of(x: Parts) -> tuple[Check, ...]:
    """What the compiled op verifies by itself."""
    sparse_rank = x.indices.shape[1]
    expected = tf.concat([shape_of(x.indices)[:1], x.dense_shape[sparse_rank:]], axis=0)
    fits = are_equal(shape_of(x.values), expected) & tf.reduce_all(x.dense_shape >= 0)
    outside = tf.reduce_any((x.indices < 0) | (x.indices >= x.dense_shape[:sparse_rank]), axis=1)
    misfit = "values must be [entries, dense axes...]. Their shape, and the dense_shape:"
    stray = "An entry is outside the dense_shape. Its position, its coordinates, the dense_shape:"
    return (
        Check(fits, [misfit, shape_of(x.values), x.dense_shape]),
        Check(~tf.reduce_any(outside), [stray, *first_culprit(outside, x.indices), x.dense_shape]),
    )


def widened(values: tf.Tensor) -> tf.Tensor:
    """In the type in which they are added up."""
    return tf.cast(values, tf.float32) if values.dtype in (tf.float16, tf.bfloat16) else values


def spoiled_unless(checks: tuple[Check, ...], values: tf.Tensor) -> tf.Tensor:
    """Where nothing can raise, a failed check makes floats NaN."""
    values = gated(values, checks)
    if values.dtype.is_integer:
        return values
    sound = tf.reduce_all([check.holds for check in checks])
    return tf.where(sound, values, tf.constant(math.nan, values.dtype))


def sum_axes(x: Parts, axes: list[int], keepdims: bool) -> Sums:
    sparse_rank = x.indices.shape[1]
    kept = [axis for axis in range(sparse_rank) if axis not in axes]
    checks = checks_of(x)
    with asserting(checks):
        rows = tf.reduce_sum(widened(x.values), axes_of_values(axes, sparse_rank), keepdims)
        rows = spoiled_unless(checks, rows)
        if kept:
            group_of, firsts = _group(x.indices, kept)
            indices = tf.gather(x.indices, firsts)
            sums = tf.math.unsorted_segment_sum(rows, group_of, tf.size(firsts))
        else:
            group_of = tf.zeros(tf.shape(rows)[:1], tf.int32)
            indices = tf.zeros([1, sparse_rank], tf.int64)
            sums = tf.reduce_sum(rows, axis=0, keepdims=True)
    if keepdims:
        indices *= tf.constant([int(axis in kept) for axis in range(sparse_rank)], tf.int64)
    else:
        indices = tf.gather(indices, tf.constant(kept, tf.int32), axis=1)
    return Sums(indices, tf.cast(sums, x.values.dtype), group_of)


def _group(indices: tf.Tensor, columns: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each entry's group, and each group's first entry."""
    order = positions = tf.range(tf.shape(indices)[0])
    for column in reversed(columns):
        order = tf.gather(order, tf.argsort(tf.gather(indices[:, column], order), stable=True))
    keys = tf.gather(tf.gather(indices, columns, axis=1), order)
    previous = tf.gather(keys, tf.maximum(positions - 1, 0))
    starts = tf.reduce_any(tf.not_equal(keys, previous), axis=1) | tf.equal(positions, 0)
    groups = tf.cumsum(tf.cast(starts, tf.int32)) - 1
    return tf.gather(groups, tf.math.invert_permutation(order)), tf.boolean_mask(order, starts)


def axes_of_values(axes: list[int], sparse_rank: int) -> list[int]:
    """The dense ones among a tensor's axes, as axes of its values."""
    return [axis - sparse_rank + 1 for axis in axes if axis >= sparse_rank]
