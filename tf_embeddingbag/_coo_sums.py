"""Sums a sparse tensor that is given as its parts, by the compiled op or by stock ops."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._backend import needs_portable
from tf_embeddingbag._checks import Check, are_equal, asserting, first_culprit
from tf_embeddingbag._inputs import TABLE_DTYPES, shape_of
from tf_embeddingbag._library import ops


class Parts(NamedTuple):
    """A sparse tensor whose ranks are known."""

    indices: tf.Tensor
    values: tf.Tensor
    dense_shape: tf.Tensor


class Sums(NamedTuple):
    """A row for each group of entries, in order. With no sparse axis left, there is one group."""

    indices: tf.Tensor
    values: tf.Tensor
    group_of: tf.Tensor  # For each entry.


def sum_axes(x: Parts, axes: list[int], keepdims: bool = False) -> Sums:
    """The axes are distinct and not negative."""
    if x.values.dtype not in TABLE_DTYPES or needs_portable(x.values):
        return _portable_sum(x, axes, keepdims)
    return Sums(*ops.coo_sum(*x, axes=axes, keepdims=keepdims))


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
    """XLA cannot raise, so a failed check makes floats NaN."""
    if values.dtype.is_integer:
        return values
    sound = tf.reduce_all([check.holds for check in checks])
    return tf.where(sound, values, tf.constant(math.nan, values.dtype))


def _portable_sum(x: Parts, axes: list[int], keepdims: bool) -> Sums:
    sparse_rank = x.indices.shape[1]
    kept = [axis for axis in range(sparse_rank) if axis not in axes]
    if kept and _private_api.is_tracing_for_xla():
        # XLA has shapes of bounded size, but they can abort the process.
        raise ValueError(
            "XLA cannot compile a sparse result, whose size depends on the data. Sum every sparse "
            "axis, use CooTensor.to_dense, or do this outside the function with jit_compile=True."
        )
    checks = checks_of(x)
    with asserting(checks):
        rows = tf.reduce_sum(widened(x.values), _of_values(axes, sparse_rank), keepdims)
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


def _of_values(axes: list[int], sparse_rank: int) -> list[int]:
    """The dense ones among a tensor's axes, as axes of its values."""
    return [axis - sparse_rank + 1 for axis in axes if axis >= sparse_rank]


def _sum_gradient(op: tf.Operation, _: Any, upstream: Any, __: Any) -> list[Any]:
    _, values, dense_shape = op.inputs
    sparse_rank = dense_shape.shape[0] - values.shape.rank + 1
    gradient = ops.coo_sum_grad(
        tf.convert_to_tensor(upstream),
        op.outputs[2],
        tf.shape(values, tf.int64),
        summed=_of_values(op.get_attr("axes"), sparse_rank),
    )
    return [None, gradient, None]


def _second_gradient(op: tf.Operation, upstream: Any) -> list[Any]:
    sums, group_of, _ = op.inputs
    rows = tf.reduce_sum(widened(tf.convert_to_tensor(upstream)), op.get_attr("summed"))
    gradient = tf.math.unsorted_segment_sum(rows, group_of, tf.shape(sums)[0])
    return [tf.reshape(tf.cast(gradient, sums.dtype), tf.shape(sums)), None, None]


tf.RegisterGradient("CooSum")(_sum_gradient)
tf.RegisterGradient("CooSumGrad")(_second_gradient)
