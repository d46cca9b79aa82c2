"""Lookups in many variables, in one `tf.function`."""

from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, as_loop, optimizer_for, own, to_numpy
from benchmarks.workloads import FORWARD, Arrays, ManyWorkload


def _arrange(name: str, workload: ManyWorkload, arrays: Arrays, table: int) -> Any:
    """Returns a table's ids in the form that suits the contestant."""
    ids = own(arrays[f"ids{table}"])
    if not workload.is_ragged(table):
        return tf.reshape(ids, [workload.bags, -1]) if name == contestants.OURS else ids
    bags = tf.RaggedTensor.from_row_splits(ids, own(arrays[f"splits{table}"]))
    if name == contestants.SEGMENT_SUM:
        return ids, bags.value_rowids()
    return bags.to_sparse() if name == contestants.LOOKUP_SPARSE else bags


def _stock_lookup(table: tf.Variable, ids: Any) -> tf.Tensor:
    if isinstance(ids, tf.SparseTensor):
        return tf.nn.embedding_lookup_sparse(table, ids, None, combiner="sum")
    # These variables never have a sparse update, after which this op would copy them at each call.
    return tf.sparse.segment_sum(table, *ids) if isinstance(ids, tuple) else tf.gather(table, ids)


def prepare(name: str, workload: ManyWorkload, job: str, arrays: Arrays) -> Runner:
    tables = [tf.Variable(own(arrays[f"table{table}"])) for table in workload.tables]
    ids = [_arrange(name, workload, arrays, table) for table in workload.tables]
    leaves = tf.nest.flatten(ids, expand_composites=True)

    def forward(*tensors: tf.Tensor) -> list[Any]:
        given = tf.nest.pack_sequence_as(ids, tensors, expand_composites=True)
        if name == contestants.OURS:
            return eb.embedding_bags(given, tables)
        return list(map(_stock_lookup, tables, given))

    if job == FORWARD:
        return Runner(as_call(forward, leaves), to_numpy, as_loop(forward, leaves))

    optimizer = optimizer_for(job, eb.optimizers)
    optimizer.build(tables)

    def step(upstream: tf.Tensor, *tensors: tf.Tensor) -> list[Any]:
        with tf.GradientTape() as tape:
            outputs = forward(*tensors)
        optimizer.apply(tape.gradient(outputs, tables, tf.unstack(upstream)))
        return outputs

    return Runner(as_call(step, [own(arrays["upstream"]), *leaves]), to_numpy)
