"""The hash tables. Each gets its keys in the form that suits it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, own, to_numpy
from benchmarks.workloads import FORWARD, LEARNING_RATE, Arrays, DynamicWorkload

# A lookup of flat tensors that returns the output and what to train, those tensors, and Adam.
Entrant = tuple[Callable[..., tuple[tf.Tensor, Any]], list[tf.Tensor], Any]


def _ours(workload: DynamicWorkload, arrays: Arrays, bags: tf.RaggedTensor) -> Entrant:
    import tf_embeddingbag as eb  # Absent from the peer's environment.

    table = eb.DynamicTable(workload.width)
    table.upsert(arrays["keys"], arrays["table"])

    def lookup(keys: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, Any]:
        ragged = tf.RaggedTensor.from_row_splits(keys, splits, validate=False)
        return eb.embedding_bag(ragged, table), table.trainable_variables[0]

    return lookup, [bags.values, bags.row_splits], eb.optimizers.Adam(LEARNING_RATE)


def _tfra(workload: DynamicWorkload, arrays: Arrays, bags: tf.RaggedTensor) -> Entrant:
    from tensorflow_recommenders_addons import dynamic_embedding as de

    table = de.Variable(dim=workload.width, initializer=0.0, init_size=2 * workload.keys)
    table.upsert(tf.constant(arrays["keys"]), tf.constant(arrays["table"]))
    shadow = de.shadow_ops.ShadowVariable(table)  # Its way into a tf.function.

    def lookup(*sparse: tf.Tensor) -> Any:
        ids = tf.SparseTensor(*sparse)
        return de.embedding_lookup_sparse(shadow, ids, None, combiner="sum"), shadow

    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(LEARNING_RATE))
    return lookup, tf.nest.flatten(bags.to_sparse(), expand_composites=True), optimizer


def prepare(name: str, workload: DynamicWorkload, job: str, arrays: Arrays) -> Runner:
    bags = tf.RaggedTensor.from_row_splits(own(arrays["ids"]), own(arrays["splits"]))
    lookup, keys, optimizer = (_ours if name == contestants.OURS else _tfra)(workload, arrays, bags)
    if job == FORWARD:
        return Runner(as_call(lambda *keys: [lookup(*keys)[0]], keys), to_numpy)

    def step(upstream: tf.Tensor, *keys: tf.Tensor) -> list[Any]:
        with tf.GradientTape() as tape:
            output, trainable = lookup(*keys)
        optimizer.apply_gradients([(tape.gradient(output, trainable, upstream), trainable)])
        return [output]

    return Runner(as_call(step, [own(arrays["upstream"]), *keys]), to_numpy)
