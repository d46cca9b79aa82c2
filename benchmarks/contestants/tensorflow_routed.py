"""Routed matmul in a `tf.function`: ours, and the ways to write it in stock ops."""

from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, own, to_numpy
from benchmarks.workloads import FORWARD, Arrays, RoutedWorkload


def _partition(x: Any, weights: Any, routes: Any) -> tf.Tensor:
    routes = tf.cast(routes, tf.int32)
    groups = tf.dynamic_partition(x, routes, weights.shape[0])
    positions = tf.dynamic_partition(tf.range(x.shape[0]), routes, weights.shape[0])
    products = [rows @ w for rows, w in zip(groups, tf.unstack(weights), strict=True)]
    return tf.raw_ops.ParallelDynamicStitch(indices=positions, data=products)


def _one_hot(x: Any, weights: Any, routes: Any) -> tf.Tensor:
    return tf.einsum(
        "br,bi,rio->bo", tf.one_hot(routes, weights.shape[0], dtype=x.dtype), x, weights
    )


def _gathered(x: Any, weights: Any, routes: Any) -> tf.Tensor:
    return tf.squeeze(x[:, None] @ tf.gather(weights, routes), axis=1)


def _masked(x: Any, weights: Any, routes: Any) -> tf.Tensor:
    mask = tf.one_hot(routes, weights.shape[0], dtype=x.dtype)
    return tf.reduce_sum(tf.tensordot(x, weights, [[1], [1]]) * mask[..., None], axis=1)


_PRODUCTS = {
    contestants.OURS: eb.routed_matmul,
    contestants.OURS_XLA: eb.routed_matmul,
    contestants.PLAIN_MATMUL: lambda x, matrix, routes: x @ matrix,
    contestants.PARTITION: _partition,
    contestants.ONE_HOT: _one_hot,
    contestants.GATHERED: _gathered,
    contestants.MASKED: _masked,
}


def prepare(name: str, workload: RoutedWorkload, job: str, arrays: Arrays) -> Runner:
    matrices = arrays["weights"][0] if name == contestants.PLAIN_MATMUL else arrays["weights"]
    x, weights, upstream = (
        tf.cast(own(array), workload.dtype) for array in (arrays["x"], matrices, arrays["upstream"])
    )

    def step(x: tf.Tensor, weights: tf.Tensor, routes: tf.Tensor, upstream: tf.Tensor) -> list[Any]:
        with tf.GradientTape() as tape:
            tape.watch([x, weights])
            output = _PRODUCTS[name](x, weights, routes)
        if job == FORWARD:
            return [output]
        return [output, *map(tf.convert_to_tensor, tape.gradient(output, [x, weights], upstream))]

    tensors = [x, weights, own(arrays["routes"]), upstream]
    return Runner(as_call(step, tensors, xla=name == contestants.OURS_XLA), to_numpy)
