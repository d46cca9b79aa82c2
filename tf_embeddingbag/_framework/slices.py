"""Gradients that are dense or `tf.IndexedSlices`."""

from typing import Any

import tensorflow as tf


def is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, tf.IndexedSlices)


def values_of(gradient: Any) -> tf.Tensor:
    return tf.convert_to_tensor(gradient.values if is_sparse(gradient) else gradient)


def with_values(gradient: Any, values: tf.Tensor) -> Any:
    if is_sparse(gradient):
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return values


def widen(gradient: Any) -> Any:
    """Casts a 16-bit gradient to float32, in which it can be unscaled, merged and squared."""
    if getattr(gradient, "dtype", None) not in (tf.float16, tf.bfloat16):
        return gradient
    return with_values(gradient, tf.cast(values_of(gradient), tf.float32))


def concat(first: Any, *others: tf.IndexedSlices) -> Any:
    if not others:
        return first
    values = tf.concat([each.values for each in (first, *others)], axis=0)
    rows = tf.concat([each.indices for each in (first, *others)], axis=0)
    return tf.IndexedSlices(values, rows, first.dense_shape)


def padded(slices: tf.IndexedSlices, count: tf.Tensor) -> tf.IndexedSlices:
    """With this many more entries, of zeros."""
    values, rows = (
        tf.pad(each, tf.pad([[count]], [[0, tf.rank(each) - 1], [1, 0]]))
        for each in (slices.values, slices.indices)
    )
    values.set_shape([None, *slices.values.shape[1:]] if slices.values.shape.rank else None)
    rows.set_shape([None])
    return tf.IndexedSlices(values, rows, slices.dense_shape)


def first(slices: tf.IndexedSlices, count: tf.Tensor) -> tf.IndexedSlices:
    return tf.IndexedSlices(slices.values[:count], slices.indices[:count], slices.dense_shape)


def with_distinct_rows(values: tf.Tensor, rows: tf.Tensor, shape: tf.Tensor) -> tf.IndexedSlices:
    """Slices that stay distinct when they are added to others of the same variable."""
    slices = tf.IndexedSlices(values, rows, shape)
    slices._has_distinct_rows = True
    return slices


def has_distinct_rows(gradient: Any) -> bool:
    return hasattr(gradient, "_has_distinct_rows")
