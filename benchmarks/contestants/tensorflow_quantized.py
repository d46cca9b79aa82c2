"""A quantized layer in a `tf.function`."""

from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, own, to_numpy
from benchmarks.workloads import Arrays, QuantizedWorkload


def prepare(name: str, workload: QuantizedWorkload, job: str, arrays: Arrays) -> Runner:
    def initializer(shape: Any, dtype: str) -> tf.Tensor:
        return tf.cast(arrays["table"], dtype)

    layer = eb.EmbeddingBag(workload.rows, workload.width, initializer)
    layer.build()
    layer.quantize(f"int{workload.bits}")

    def forward(ids: tf.Tensor, splits: tf.Tensor) -> list[Any]:
        return [layer(tf.RaggedTensor.from_row_splits(ids, splits, validate=False))]

    call = as_call(forward, [own(arrays["ids"]), own(arrays["splits"])])
    return Runner(call, to_numpy, table_bytes=sum(part.nbytes for part in layer.get_weights()))
