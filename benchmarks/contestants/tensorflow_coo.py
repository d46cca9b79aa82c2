"""Sparse sums in a `tf.function`. Each contestant gets the tensor in the form that suits it."""

from typing import Any

import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, as_loop, own
from benchmarks.workloads import BACKWARD, FORWARD, Arrays, CooWorkload


def _arrange(name: str, workload: CooWorkload, arrays: Arrays) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns indices and values, converted ahead of the timing."""
    x = eb.CooTensor(own(arrays["indices"]), own(arrays["values"]), workload.shape)
    if name == contestants.DENSE_REDUCE:
        return x.indices, x.to_dense()
    if name == contestants.SPARSE_REDUCE:
        # An entry for each element, in the same order.
        block = np.argwhere(np.ones(x.values.shape[1:]))
        outer = np.repeat(arrays["indices"], len(block), axis=0)
        indices = np.hstack([outer, np.tile(block, [workload.entries, 1])])
        return own(indices), tf.reshape(x.values, [-1])
    return x.indices, x.values


def _sum(name: str, workload: CooWorkload, indices: tf.Tensor, values: tf.Tensor) -> list[Any]:
    """Returns a dense result, or the values and indices of a sparse one."""
    if name == contestants.DENSE_REDUCE:
        return [tf.reduce_sum(values, workload.axes)]
    if name == contestants.SPARSE_REDUCE:  # Only its dense result has a gradient.
        sparse = tf.SparseTensor(indices, values, workload.shape)
        return [tf.sparse.reduce_sum(sparse, workload.axes or list(range(len(workload.shape))))]
    result = eb.sparse_sum(eb.CooTensor(indices, values, workload.shape), workload.axes)
    return [result.values, result.indices] if isinstance(result, eb.CooTensor) else [result]


def prepare(name: str, workload: CooWorkload, job: str, arrays: Arrays) -> Runner:
    indices, values = _arrange(name, workload, arrays)

    def record(indices: tf.Tensor, values: tf.Tensor) -> tuple[tf.GradientTape, list[Any]]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(values)
            return tape, _sum(name, workload, indices, values)

    recording, recorded = record(indices, values)
    places = tuple(recorded[1].numpy().T) if recorded[1:] else ...
    upstream = own(arrays["upstream"][places])

    def both(indices: tf.Tensor, values: tf.Tensor, upstream: tf.Tensor) -> list[Any]:
        tape, results = record(indices, values)
        return [*results, tape.gradient(results[0], values, upstream)]

    def forward(indices: tf.Tensor, values: tf.Tensor) -> list[Any]:
        return _sum(name, workload, indices, values)

    def backward(upstream: tf.Tensor) -> list[Any]:
        return [recording.gradient(recorded[0], values, upstream)]

    def to_numpy(results: list[Any]) -> list[Any]:
        output = np.zeros_like(arrays["upstream"])
        output[places] = (recorded if job == BACKWARD else results)[0]
        if job == FORWARD:
            return [output]
        gradient = results[-1].numpy()
        if name == contestants.DENSE_REDUCE:
            gradient = gradient[tuple(arrays["indices"].T)]
        return [output, gradient.reshape(arrays["values"].shape)]

    steps: dict[str, Any] = {
        FORWARD: (forward, [indices, values]),
        BACKWARD: (backward, [upstream]),
    }
    step, tensors = steps.get(job, (both, [indices, values, upstream]))
    return Runner(as_call(step, tensors), to_numpy, as_loop(step, tensors))
