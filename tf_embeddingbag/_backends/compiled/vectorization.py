"""The compiled lookups under `tf.vectorized_map`, which `TimeDistributed` and Jacobians use too.

Without these, TensorFlow runs an op in a loop. A table's gradient through a loop is dense, and the
sparse gradients of the examples differ in length, so that a loop cannot stack them.
"""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.compiled.calls import Call
from tf_embeddingbag._framework import autodiff
from tf_embeddingbag._framework.library import ops


def _looped(batch: Any, run: Callable[[list[tf.Tensor]], list[tf.Tensor]]) -> list[Any]:
    def run_example(i: tf.Tensor) -> list[tf.Tensor]:
        return run([each.t[i] if each.is_stacked else each.t for each in batch.inputs])

    examples, dtypes = tf.range(batch.pfor.loop_len_vector[0]), [t.dtype for t in batch.outputs]
    outputs = tf.map_fn(run_example, examples, fn_output_signature=dtypes)
    return [autodiff.stacked(output) for output in outputs]


def _each_table(calls: list[Call], inputs: list[tf.Tensor]) -> list[Any]:
    """The outputs of each, given other inputs for the whole op."""
    names = calls[0].inputs._fields
    return [call.again(**{name: inputs[call.position(name)] for name in names}) for call in calls]


def _flat(outputs: list[Any]) -> list[Any]:
    """In the order of the whole op."""
    return list(itertools.chain(*zip(*outputs, strict=True)))


def _lookup(batch: Any) -> list[Any]:
    """Where only dense ids and their weights vary, the examples are one more axis of the ids."""
    calls = Call.all_of(batch.op)
    varying = {i for i, each in enumerate(batch.inputs) if each.is_stacked}
    varying -= {call.position(name) for call in calls for name in ("indices", "weights")}
    if varying or any(call["ragged"] for call in calls):
        return _looped(batch, lambda inputs: _flat(_each_table(calls, inputs)))
    weights = [call.position("weights") for call in calls if call["weighted"]]
    batch.stack_inputs([call.position("indices") for call in calls] + weights)
    inputs, results = [each.t for each in batch.inputs], []
    for call, (pooled, *winners) in zip(calls, _each_table(calls, inputs), strict=True):
        if is_max := call["combiner"] == b"max":  # Each example counts from its own first id.
            size = tf.maximum(tf.reduce_prod(tf.shape(inputs[call.position("indices")])[1:]), 1)
            winners = [tf.where(own < 0, own, own % size) for own in winners]
        results.append([autodiff.stacked(pooled), *(autodiff.stacked(w, is_max) for w in winners)])
    return _flat(results)


def _padded(values: tf.Tensor, rows: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Slices of this length, with zeros for their last row."""
    missing = size - tf.size(rows)
    zeros = tf.zeros(tf.concat([[missing], tf.shape(values)[1:]], axis=0), values.dtype)
    last = tf.fill([missing], tf.maximum(tf.reduce_max(rows), 0))
    return tf.concat([values, zeros], axis=0), tf.concat([rows, last], axis=0)


@autodiff.register_vectorization("ResourceEmbeddingBagGrad")
def _sparse_gradient(batch: Any) -> list[Any]:
    calls = Call.all_of(batch.op)

    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        results = _each_table(calls, inputs)
        for call, own in zip(calls, results, strict=True):
            if call["wants_params_grad"]:
                size = tf.size(inputs[call.position("indices")])
                values, rows = _padded(own.params_grad, own.rows, size)
                results[call.table] = own._replace(params_grad=values, rows=rows)
        return _flat(results)

    return _looped(batch, run)


@autodiff.register_vectorization("MergeSlices")
def _merge(batch: Any) -> list[Any]:
    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        rows, values = ops.merge_slices(*inputs)
        return list(_padded(values, rows, tf.size(inputs[0]))[::-1])

    return _looped(batch, run)


@autodiff.register_vectorization("DynamicTableLookup")
def _table_lookup(batch: Any) -> list[Any]:
    handle, keys, anchor, occurrences = (each.t for each in batch.inputs)
    counts = map(batch.get_attr, ("counts_occurrences", "counts_unseen"))
    found = ops.dynamic_table_lookup(handle, keys, anchor, occurrences, *counts)
    return [autodiff.stacked(each, batch.input(1).is_stacked) for each in found]


@autodiff.register_vectorization("DynamicTableCount")
def _count(batch: Any) -> Any:
    """Keys that all examples share count once."""
    if batch.input(1).is_stacked:
        batch.stack_inputs([2])
    return ops.dynamic_table_count(*(each.t for each in batch.inputs))


@autodiff.register_vectorization("UniqueKeys")
def _unique_keys(batch: Any) -> list[Any]:
    """All examples number their keys in one list."""
    options = {name: batch.get_attr(name) for name in ("num_shards", "padded", "padding_index")}
    found = ops.unique_keys(batch.stacked_input(0), **options)
    return [autodiff.stacked(each, is_stacked=each is found.numbers) for each in found]


for _kind in ("", "Resource", "Dynamic", "Quantized", "ResourceQuantized"):
    autodiff.register_vectorization(f"{_kind}EmbeddingBag")(_lookup)
