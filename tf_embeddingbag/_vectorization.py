"""The compiled lookups under `tf.vectorized_map`, which `TimeDistributed` and Jacobians use too.

Without these, TensorFlow runs an op in a loop. A table's gradient through a loop is dense, and the
sparse gradients of the examples differ in length, so that a loop cannot stack them.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._library import ops
from tf_embeddingbag._lookup_ops import INPUTS

_INDICES, _WEIGHTS = INPUTS.index("indices"), INPUTS.index("weights")


def _call(op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """The same op on other inputs."""
    count = op.get_attr("N")
    names = [argument.name for argument in op.op_def.input_arg]
    arguments = {name: inputs[i * count : (i + 1) * count] for i, name in enumerate(names)}
    inferred = {"N", *(argument.type_attr for argument in op.op_def.input_arg)}
    for attribute in op.op_def.attr:
        if attribute.name not in inferred:
            arguments[attribute.name] = op.get_attr(attribute.name)
    outputs: list[tf.Tensor] = tf.nest.flatten(getattr(ops, op.type)(**arguments))
    return outputs


def _looped(batch: Any, run: Callable[[list[tf.Tensor]], list[tf.Tensor]]) -> list[Any]:
    def run_example(i: tf.Tensor) -> list[tf.Tensor]:
        return run([each.t[i] if each.is_stacked else each.t for each in batch.inputs])

    examples, dtypes = tf.range(batch.pfor.loop_len_vector[0]), [t.dtype for t in batch.outputs]
    outputs = tf.map_fn(run_example, examples, fn_output_signature=dtypes)
    return [_private_api.stacked(output) for output in outputs]


def _lookup(batch: Any) -> list[Any]:
    """Where only dense ids and their weights vary, the examples are one more axis of the ids."""
    op, count = batch.op, batch.get_attr("N")
    varying = {i // count for i, each in enumerate(batch.inputs) if each.is_stacked}
    if any(op.get_attr("ragged")) or not varying <= {_INDICES, _WEIGHTS}:
        return _looped(batch, functools.partial(_call, op))
    weighted = [_WEIGHTS * count + i for i, is_so in enumerate(op.get_attr("weighted")) if is_so]
    batch.stack_inputs([*range(_INDICES * count, (_INDICES + 1) * count), *weighted])
    inputs = [each.t for each in batch.inputs]
    outputs = [_private_api.stacked(output) for output in _call(op, inputs)]
    combiners = op.get_attr("combiner") or [b"sum"] * count
    for i, (winners, _, _) in enumerate(outputs[count:]):
        if combiners[i] == b"max":  # Each example counts positions from its own first id.
            size = tf.reduce_prod(tf.shape(inputs[_INDICES * count + i])[1:])
            own = tf.where(winners < 0, winners, winners % tf.maximum(size, 1))
            outputs[count + i] = _private_api.stacked(own)
        else:
            outputs[count + i] = _private_api.stacked(winners, is_stacked=False)
    return outputs


def _padded(values: tf.Tensor, rows: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Slices of this length, with zeros for their last row."""
    missing = size - tf.size(rows)
    zeros = tf.zeros(tf.concat([[missing], tf.shape(values)[1:]], axis=0), values.dtype)
    last = tf.fill([missing], tf.maximum(tf.reduce_max(rows), 0))
    return tf.concat([values, zeros], axis=0), tf.concat([rows, last], axis=0)


def _sparse_gradient(batch: Any) -> list[Any]:
    op, count = batch.op, batch.get_attr("N")
    gives_params = op.get_attr("wants_params_grad") or [True] * count

    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        outputs = _call(op, inputs)
        for i in (i for i in range(count) if gives_params[i]):
            size, rows = tf.size(inputs[_INDICES * count + i]), 2 * count + i
            outputs[i], outputs[rows] = _padded(outputs[i], outputs[rows], size)
        return outputs

    return _looped(batch, run)


def _merge(batch: Any) -> list[Any]:
    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        rows, values = ops.merge_slices(*inputs)
        return list(_padded(values, rows, tf.size(inputs[0]))[::-1])

    return _looped(batch, run)


def _table_lookup(batch: Any) -> list[Any]:
    handle, keys, anchor, occurrences = (each.t for each in batch.inputs)
    counts = batch.get_attr("counts_occurrences")
    found = ops.dynamic_table_lookup(handle, keys, anchor, occurrences, counts)
    return [_private_api.stacked(each, batch.input(1).is_stacked) for each in found]


def _unique_keys(batch: Any) -> list[Any]:
    """All examples number their keys in one list."""
    options = {name: batch.get_attr(name) for name in ("num_shards", "padded", "padding_index")}
    found = ops.unique_keys(batch.stacked_input(0), **options)
    return [_private_api.stacked(each, is_stacked=each is found.numbers) for each in found]


for _source in ("", "Resource", "Dynamic", "Quantized", "ResourceQuantized"):
    _private_api.RegisterPFor(f"{_source}EmbeddingBag")(_lookup)
_private_api.RegisterPFor("ResourceEmbeddingBagGrad")(_sparse_gradient)
_private_api.RegisterPFor("MergeSlices")(_merge)
_private_api.RegisterPFor("UniqueKeys")(_unique_keys)
_private_api.RegisterPFor("DynamicTableLookup")(_table_lookup)
