"""A softmax loss with both gradients, in a `tf.function`: ours, and that of `tf.nn`."""

import contextlib
from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks.contestants import OURS_PORTABLE, STOCK_SCAN, Runner
from benchmarks.contestants.tensorflow_common import as_call, own, to_numpy
from benchmarks.workloads import Arrays, SoftmaxWorkload


def _stock(queries: tf.Tensor, targets: tf.Tensor, table: tf.Variable, sampled: Any) -> tf.Tensor:
    if sampled is None:
        scores = tf.matmul(queries, table, transpose_b=True)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, scores)
    rows, labels = table.shape[0], targets[:, None]
    drawn = tf.random.uniform([sampled], maxval=rows, dtype=tf.int64)
    # With an expected count of 1, the target's own score stays as it is.
    negatives = drawn, tf.ones(labels.shape), tf.fill([sampled], sampled / rows)
    biases = tf.zeros([rows])
    return tf.nn.sampled_softmax_loss(table, biases, labels, queries, sampled, rows, 1, negatives)


def prepare(name: str, workload: SoftmaxWorkload, job: str, arrays: Arrays) -> Runner:
    table, targets = tf.Variable(own(arrays["table"])), own(arrays["targets"])

    def step(queries: tf.Tensor, targets: tf.Tensor, upstream: tf.Tensor) -> list[Any]:
        scope = eb.portable() if name == OURS_PORTABLE else contextlib.nullcontext()
        with scope, tf.GradientTape() as tape:
            tape.watch(queries)
            if name == STOCK_SCAN:
                losses = _stock(queries, targets, table, workload.sampled)
            else:
                losses = eb.softmax_loss(queries, targets, table, sampled=workload.sampled)
        return [losses, *tape.gradient(losses, [queries, table], upstream)]

    def compared(results: list[Any]) -> list[Any]:
        of_table = tf.convert_to_tensor(results[2])
        return to_numpy(
            [*results[:2], tf.gather(of_table, targets) if workload.sampled else of_table]
        )

    return Runner(
        as_call(step, [own(arrays["queries"]), targets, own(arrays["upstream"])]), compared
    )
