"""A regularizer on the distinct rows that a step reads, however many calls read them."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import autodiff, keras_layers
from tf_embeddingbag._framework.tf_variables import variable_or_tensor
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import accumulator_dtype
from tf_embeddingbag._tables.table import Lookup, is_read_only

# By exact class: a subclass may have another formula.
_OF_NORMS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


@dataclasses.dataclass
class _Read:
    lookup: Lookup
    graph: tf.Graph
    pooled: tf.Tensor | None = None


class Reads(threading.local):
    """A layer's lookups in the current step. Each replica's thread has its own."""

    def __init__(self) -> None:
        self._reads: list[_Read] = []
        self._was_ever_traced = self._was_called = self._were_taken = False

    def note(self, lookup: Lookup) -> Lookup:
        """Returns the one to run."""
        graph, restore = tf.compat.v1.get_default_graph(), lookup.bags.restore
        self._was_ever_traced |= graph.building_function
        self._was_called = True
        if keras_layers.training_flag() is False or is_read_only.get():
            return lookup
        self._reads.append(read := _Read(lookup, graph))

        def noting(pooled: tf.Tensor) -> Any:
            read.pooled = pooled
            return restore(pooled)

        return lookup._replace(bags=dataclasses.replace(lookup.bags, restore=noting))

    def begin_call(self) -> None:
        """At each outermost one. Earlier ones are of this step if their tape is still recording."""
        graph, earlier = tf.compat.v1.get_default_graph(), [] if self._were_taken else self._reads
        self._reads = [
            own for own in earlier if own.graph is graph and autodiff.is_watched(own.pooled)
        ]
        self._was_called, self._were_taken = bool(self._reads), False

    def take(self, weight: keras.Variable) -> list[Lookup]:
        graph, self._were_taken = tf.compat.v1.get_default_graph(), True
        lookups = [own.lookup for own in self._reads if own.graph is graph]
        # A function that was traced before reads the weight without calling the layer.
        is_hidden = self._was_ever_traced and not self._was_called
        is_hidden = is_hidden and autodiff.is_watched(variable_or_tensor(weight).handle)
        is_incomplete = is_hidden or len(lookups) < len(self._reads)
        if is_incomplete and autodiff.is_recording():
            raise RuntimeError(
                "A row_regularizer needs the ids of its layer's calls, but one was traced within "
                "an inner tf.function, loop or condition. Call the layer in the function that "
                "reads the losses: for fit, take @tf.function off the model's call."
            )
        return lookups


def penalty(regularizer: Any, lookups: Sequence[Lookup]) -> tf.Tensor:
    """For lookups in one table."""
    if type(regularizer) in _OF_NORMS and (norms := _norms(lookups)) is not None:
        return tf.reduce_sum(norms * [getattr(regularizer, name, 0.0) for name in ("l1", "l2")])
    table = lookups[0].table.uncounted()
    ids = table.backend.distinct(tf.concat(list(map(_ids_that_count, lookups)), axis=0))
    rows = tf.cast(table.pool(Bags(ids[:, None]), Pooling()), accumulator_dtype(table.dtype))
    is_orthogonal = isinstance(regularizer, keras.regularizers.OrthogonalRegularizer)

    def of_rows() -> tf.Tensor:
        if is_orthogonal and rows.shape[0] is None:  # It counts the rows by their static shape.
            return tf.ensure_shape(tf.py_function(regularizer, [rows], rows.dtype), [])
        return tf.cast(regularizer(rows), rows.dtype)

    # A mean over no rows, or over no pairs of them, would be NaN.
    fewest = 2 if is_orthogonal and regularizer.mode == "rows" else 1
    return tf.cond(tf.size(ids) >= fewest, of_rows, lambda: tf.zeros([], rows.dtype))


def _norms(lookups: Sequence[Lookup]) -> tf.Tensor | None:
    """A padding that is no row needs no mention."""
    paddings = {lookup.pooling.padding_index for lookup in lookups} - {None, tf.int64.min}
    if len(paddings) > 1:
        return None
    ids = [lookup.bags.ids for lookup in lookups]
    if len(ids) > 1:
        ids = [tf.concat([tf.reshape(tf.cast(own, tf.int64), [-1]) for own in ids], axis=0)]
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
