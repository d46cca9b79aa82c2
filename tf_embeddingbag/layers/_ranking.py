"""Recall and NDCG: how well the top k of each query match its targets."""

import weakref
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._inputs.ids import ascending_order
from tf_embeddingbag.layers._pairs import Pairs


class RankingMean(keras.metrics.Mean):
    """Stays out of the logs of a step that does not feed it, where a mean would show 0."""

    def __init__(self, name: str, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self._trace = _Trace()

    def note_call(self, is_fed: bool) -> None:
        """At each call of its layer."""
        self._trace.is_fed = is_fed or (self._trace.is_current() and self._trace.is_fed)
        self._trace.graph = weakref.ref(_outermost_function())

    def result(self) -> Any:
        if tf.executing_eagerly():
            return super().result() if self.count > 0 else {}
        is_known = self._trace.graph is None or self._trace.is_current()
        return {} if is_known and not self._trace.is_fed else super().result()


class _Trace:
    """The last in which the layer was called."""

    graph: Any = None
    is_fed = False

    def is_current(self) -> bool:
        return self.graph is not None and self.graph() is _outermost_function()


def _outermost_function() -> tf.Graph:
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function and graph.outer_graph.building_function:
        graph = graph.outer_graph
    return graph


def recall_and_ndcg(scores: tf.Tensor, ids: tf.Tensor, pairs: Pairs) -> tuple[tf.Tensor, tf.Tensor]:
    """For each query, from its top k. A target that is repeated counts once."""
    targets, query_of, k = pairs.targets, pairs.query_of, ids.shape[1]
    kept = pairs.kept & _is_first(targets, tf.where(pairs.kept, query_of, -1))
    is_real = tf.gather(scores, query_of) > -float("inf")
    is_hit = tf.equal(tf.gather(ids, query_of), targets[:, None]) & is_real & kept[:, None]
    found, wanted = (pairs.sums(tf.cast(own, tf.float32)) for own in (is_hit, kept))
    ranks = tf.range(k, dtype=tf.float32)
    gains = 1 / tf.math.log(ranks + 2)
    ideal = tf.reduce_sum(tf.cast(ranks < wanted[:, None], tf.float32) * gains, axis=1)
    recall = tf.math.divide_no_nan(tf.reduce_sum(found, axis=1), wanted)
    return recall, tf.math.divide_no_nan(tf.reduce_sum(found * gains, axis=1), ideal)


def _is_first(targets: tf.Tensor, query_of: tf.Tensor) -> tf.Tensor:
    """Of the equal targets of its query. No shape depends on the values, so XLA can compile it."""
    order = ascending_order(targets)
    order = tf.gather(order, ascending_order(tf.gather(query_of, order)))
    targets, query_of = tf.gather(targets, order), tf.gather(query_of, order)
    repeats = tf.equal(targets[1:], targets[:-1]) & tf.equal(query_of[1:], query_of[:-1])
    marks = tf.math.unsorted_segment_sum(tf.cast(repeats, tf.int32), order[1:], tf.size(order))
    return tf.equal(marks, 0)
