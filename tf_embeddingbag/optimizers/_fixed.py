"""Sparse gradients of a variable: the backend that takes them, and the form in which it does."""

from types import ModuleType
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _marks, _private_api
from tf_embeddingbag._backend import needs_portable
from tf_embeddingbag._inputs import accumulator_dtype, as_ids, as_table, shape_of
from tf_embeddingbag.optimizers import _native, _portable
from tf_embeddingbag.optimizers._update import Update


def table_of(variable: Any) -> tf.Variable:
    return as_table(variable, "A variable with a sparse gradient")


def apply(update: Update, gradient: tf.IndexedSlices) -> None:
    _backend(update.table).apply(update, _conform(gradient, update.table))


def merge(gradient: tf.IndexedSlices, variable: Any) -> tf.IndexedSlices:
    """Adds up repeated rows. On the portable path, the repeats stay as zeros."""
    table = table_of(variable)
    return _backend(table).merge(_conform(gradient, table), shape_of(table)[0])


def without_blanks(gradient: tf.IndexedSlices, variable: Any) -> tf.IndexedSlices:
    """Drops the zeros for row -1 that XLA gives for a batch of padding, once they have left XLA."""
    marks = _marks.marks_of(variable)
    if marks is None or not marks.was_read_under_xla or _private_api.is_tracing_for_xla():
        return gradient
    kept = tf.not_equal(gradient.indices, -1)
    values, rows = (tf.boolean_mask(each, kept) for each in (gradient.values, gradient.indices))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


def _backend(table: tf.Variable) -> ModuleType:
    return _portable if needs_portable(table) else _native


def _conform(gradient: tf.IndexedSlices, table: tf.Variable) -> tf.IndexedSlices:
    """Gives the slices the types that the backends take."""
    dtype = accumulator_dtype(table.dtype)
    values = tf.cast(tf.convert_to_tensor(gradient.values, dtype_hint=dtype), dtype)
    return tf.IndexedSlices(values, as_ids(gradient.indices), gradient.dense_shape)
