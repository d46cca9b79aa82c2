"""A regularizer on the distinct rows that a step reads, however many calls read them."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import autodiff, keras_layers
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import accumulator_dtype
from tf_embeddingbag._tables.table import Lookup, is_read_only

# By exact class: a subclass may have another formula.
_OF_NORMS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


class Reads(threading.local):
    """A layer's lookups since its losses were cleared. Each replica's thread has its own."""

    def __init__(self) -> None:
        self._lookups: list[tuple[Lookup, bool | None]] = []

    def note(self, lookup: Lookup) -> None:
        if (training := keras_layers.training_flag()) is not False and not is_read_only.get():
            self._lookups.append((lookup, training))

    def clear(self) -> None:
        self._lookups = []

    def of_training(self) -> list[Lookup]:
        """Where a call was not told, a tape stands for training."""
        if autodiff.is_recording():
            return [lookup for lookup, _ in self._lookups]
        graph = tf.compat.v1.get_default_graph()
        return [
            lookup
            for lookup, training in self._lookups
            if training and getattr(lookup.bags.ids, "graph", graph) is graph  # No finished trace.
        ]


def penalty(regularizer: Any, lookups: Sequence[Lookup]) -> tf.Tensor:
    """For lookups in one table."""
    if type(regularizer) in _OF_NORMS and (norms := _norms(lookups)) is not None:
        return tf.reduce_sum(norms * [getattr(regularizer, name, 0.0) for name in ("l1", "l2")])
    table = lookups[0].table.uncounted()
    ids = table.backend.distinct(tf.concat(list(map(_ids_that_count, lookups)), axis=0))
    rows = tf.cast(table.pool(Bags(ids[:, None]), Pooling()), accumulator_dtype(table.dtype))
    if isinstance(regularizer, keras.regularizers.OrthogonalRegularizer) and rows.shape[0] is None:
        # It takes the number of rows from their static shape.
        return tf.ensure_shape(tf.py_function(regularizer, [rows], rows.dtype), [])
    return tf.convert_to_tensor(regularizer(rows))


def _norms(lookups: Sequence[Lookup]) -> tf.Tensor | None:
    """A padding that is no row needs no mention."""
    paddings = {lookup.pooling.padding_index for lookup in lookups} - {None, tf.int64.min}
    ids = [lookup.bags.ids for lookup in lookups]
    if len(ids) > 1:
        ids = [tf.concat([tf.reshape(tf.cast(own, tf.int64), [-1]) for own in ids], axis=0)]
    if len(paddings) > 1:
        return None
    return lookups[0].table.row_norms(ids[0], next(iter(paddings), None))


def _ids_that_count(lookup: Lookup) -> tf.Tensor:
    table, bags, pooling = lookup
    ids = tf.cast(tf.reshape(bags.ids, [-1]), tf.int64)
    rows = None if table.has_negative_ids else table.count()
    if rows is None and pooling.padding_index is None:
        return ids
    return tf.boolean_mask(
        ids, dataclasses.replace(pooling, out_of_range="skip").classify(ids, rows)[0]
    )
