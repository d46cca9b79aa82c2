"""Recall and NDCG: how well the top k of each query match its targets."""

from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._inputs.ids import ascending_order


class RankingMean(keras.metrics.Mean):
    """Stays out of the logs where nothing feeds it, as in training. A mean would show 0 there."""

    is_fed = False  # By the step that is being traced.

    def result(self) -> Any:
        has_values = self.count > 0 if tf.executing_eagerly() else self.is_fed
        return super().result() if has_values else {}


def recall_and_ndcg(
    hits: tuple[tf.Tensor, tf.Tensor], targets: tf.Tensor, query_of: tf.Tensor, kept: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each query, those two and whether it has a target. One that is repeated counts once."""
    scores, ids = hits
    batch, k = tf.shape(ids)[0], ids.shape[1]
    kept &= _is_first(targets, tf.where(kept, query_of, tf.constant(-1, query_of.dtype)))
    is_real = tf.gather(scores, query_of) > -float("inf")
    is_hit = tf.equal(tf.gather(ids, query_of), targets[:, None]) & is_real & kept[:, None]
    found = tf.math.unsorted_segment_sum(tf.cast(is_hit, tf.float32), query_of, batch)
    wanted = tf.math.unsorted_segment_sum(tf.cast(kept, tf.float32), query_of, batch)
    ranks = tf.range(k, dtype=tf.float32)
    gains = 1 / tf.math.log(ranks + 2)
    ideal = tf.reduce_sum(tf.cast(ranks < wanted[:, None], tf.float32) * gains, axis=1)
    recall = tf.math.divide_no_nan(tf.reduce_sum(found, axis=1), wanted)
    return recall, tf.math.divide_no_nan(tf.reduce_sum(found * gains, axis=1), ideal), wanted > 0


def _is_first(targets: tf.Tensor, query_of: tf.Tensor) -> tf.Tensor:
    """Of the equal targets of its query. No shape depends on the values, so XLA can compile it."""
    order = ascending_order(targets)
    order = tf.gather(order, ascending_order(tf.gather(query_of, order)))
    targets, query_of = tf.gather(targets, order), tf.gather(query_of, order)
    repeats = tf.equal(targets[1:], targets[:-1]) & tf.equal(query_of[1:], query_of[:-1])
    marks = tf.math.unsorted_segment_sum(tf.cast(repeats, tf.int32), order[1:], tf.size(order))
    return tf.equal(marks, 0)
