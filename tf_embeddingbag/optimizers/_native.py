"""Sparse updates by the compiled ops."""

import math
from typing import Any

import tensorflow as tf

from tf_embeddingbag._library import ops
from tf_embeddingbag._native import attributes_of_table
from tf_embeddingbag.optimizers._update import Update


def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
    indices, values = ops.merge_slices(gradient.indices, gradient.values, rows)
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def apply(update: Update, gradient: tf.IndexedSlices) -> None:
    variables = (update.table.handle, [slot.handle for slot in update.slots])
    if lookup := _lookup_behind(gradient, update.table):
        # The gradient op still runs first, for any weights, but skips the output that nobody reads.
        with tf.control_dependencies([gradient.values.op]):
            arguments = {**lookup, **update.step_arguments()}
            del arguments["T"]  # The op infers it.
            ops.resource_embedding_bag_update(*variables, **arguments)
    else:
        ops.resource_sparse_update(
            *variables, gradient.indices, gradient.values, **update.step_arguments()
        )


def _lookup_behind(gradient: tf.IndexedSlices, table: tf.Variable) -> dict[str, Any] | None:
    """The arguments of the lookup whose gradient this is, if nothing else needs it to be stored."""
    values = gradient.values
    if not tf.is_symbolic_tensor(values) or values.op.type != "ResourceEmbeddingBagGrad":
        return None
    op, i = values.op, values.value_index
    count = op.get_attr("N")
    if i >= count or op.graph is not tf.compat.v1.get_default_graph() or values.consumers():
        return None
    handle, indices, row_splits, weights, max_norm, upstream, _ = op.inputs[i::count]
    attributes = attributes_of_table(op, i)
    if (
        gradient.indices is op.outputs[2 * count + i]
        and handle is tf.convert_to_tensor(table.handle)
        and attributes["combiner"] != b"max"
        and tf.get_static_value(max_norm) == math.inf
    ):
        inputs = {"indices": indices, "row_splits": row_splits, "weights": weights}
        return {**inputs, "grad": upstream, **attributes}
    return None
