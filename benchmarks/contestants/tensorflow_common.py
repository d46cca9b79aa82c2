"""What the contestants that run in a `tf.function` share."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks.workloads import ADAM_STEP, LEARNING_RATE, ROWWISE_STEP

VERSION = f"TensorFlow {tf.__version__}"

Step = Callable[..., list[Any]]


def own(array: Any) -> tf.Tensor:
    """A copy in memory that TensorFlow allocated."""
    return tf.raw_ops.DeepCopy(x=array)


def to_numpy(results: list[tf.Tensor]) -> list[Any]:
    return [tf.cast(result, tf.float32).numpy() for result in results]


def optimizer_for(job: str, optimizers: Any) -> Any:
    if job == ROWWISE_STEP:
        return optimizers.RowwiseAdagrad(LEARNING_RATE, 0.0, epsilon=1e-16)  # As in FBGEMM.
    return (optimizers.Adam if job == ADAM_STEP else optimizers.SGD)(LEARNING_RATE)


def as_call(step: Step, tensors: list[tf.Tensor], xla: bool = False) -> Callable[[], list[Any]]:
    """The tensors are arguments of the graph, so that nothing is folded."""
    function = tf.function(step, autograph=False, jit_compile=xla)
    return functools.partial(function.get_concrete_function(*tensors), *tensors)


def as_loop(step: Step, tensors: list[tf.Tensor]) -> Callable[[int], Any]:
    """Each turn waits for all results of the one before, so that none is pruned or overlapped."""

    @tf.function(autograph=False)
    def loop(count: tf.Tensor, *arguments: tf.Tensor) -> Any:
        def turn(index: tf.Tensor, *previous: tf.Tensor) -> list[Any]:
            with tf.control_dependencies([index, *previous]):
                return [index + 1, *step(*map(tf.identity, arguments))]

        start = [tf.constant(0), *step(*arguments)]
        return tf.while_loop(
            lambda index, *_: index + 1 < count,
            turn,
            start,
            shape_invariants=[tensor.shape for tensor in start],
            parallel_iterations=1,
        )

    graph = loop.get_concrete_function(tf.constant(1), *tensors)
    return lambda count: graph(tf.constant(count), *tensors)
