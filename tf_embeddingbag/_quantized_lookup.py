"""Lookups in quantized tables: by the compiled ops, by stock ops, and the weights' gradient."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _native, _portable, _private_api
from tf_embeddingbag._backend import backend_for
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import Table, shape_of
from tf_embeddingbag._library import ops
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag._quantized import LAYOUT_VERSION, RowLayout
from tf_embeddingbag._sources import RowSource

_private_api.register_read_only_resource_op("ResourceQuantizedEmbeddingBag")


class QuantizedRows(RowSource):
    """Packed rows, which read as a table of float32."""

    dtype = tf.float32

    def __init__(self, packed: Table, layout: RowLayout) -> None:
        self.packed, self.layout = packed, layout
        self.backend = backend_for(packed)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        if self.backend is _native:
            return self.pool_all([self], [_native.Request(bags, pooling)])[0]
        gather = functools.partial(tf.gather, self.packed)
        return _pool_portably(gather, shape_of(self.packed)[0], self.layout, bags, pooling)

    def op_key(self) -> Hashable | None:
        return _native.op_key(self.packed) if self.backend is _native else None

    @classmethod
    def pool_all(
        cls, sources: Sequence["QuantizedRows"], requests: Sequence[_native.Request]
    ) -> list[tf.Tensor]:
        by_handle = isinstance(sources[0].packed, tf.Variable)
        op = ops.resource_quantized_embedding_bag if by_handle else ops.quantized_embedding_bag
        with asserting([check for request in requests for check in request.bags.checks]):
            outputs: list[tf.Tensor] = op(
                [_native.as_input(source.packed) for source in sources],
                bits=[source.layout.bits for source in sources],
                width=[source.layout.width for source in sources],
                layout_version=LAYOUT_VERSION,
                **_native.joint_arguments(requests),
            )
        return outputs


def _pool_portably(
    gather: Callable[[tf.Tensor], tf.Tensor],
    rows: tf.Tensor,
    layout: RowLayout,
    bags: Bags,
    pooling: Pooling,
) -> tf.Tensor:
    def read(ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        return layout.unpack(gather(tf.where(kept, ids, tf.zeros_like(ids))))

    return _portable.pool_rows(read, rows, tf.float32, bags, pooling)


def _gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[Any]:
    """Codes have no gradient, but a model may still learn the weights of a frozen table's ids."""
    count = len(op.outputs)
    unwanted = _private_api.unwanted_inputs(op)
    gradients: list[Any] = [None] * len(op.inputs)
    for table in range(count):
        position = _native.INPUTS.index("weights") * count + table
        if position not in unwanted and _native.attributes_of_table(op, table)["weighted"]:
            gradients[position] = _weights_gradient(op, table, upstream[table])
    return gradients


def _weights_gradient(op: tf.Operation, table: int, upstream: tf.Tensor) -> tf.Tensor:
    packed, ids, row_splits, weights, max_norm = op.inputs[table :: len(op.outputs)]
    own = _native.attributes_of_table(op, table, "bits", "width")
    if packed.dtype == tf.resource:
        shape = tf.raw_ops.VariableShape(input=packed, out_type=tf.int64)
    else:
        shape = tf.shape(packed, tf.int64)

    def gather(rows: tf.Tensor) -> tf.Tensor:
        if packed.dtype == tf.resource:
            return tf.raw_ops.ResourceGather(resource=packed, indices=rows, dtype=tf.int8)
        return tf.gather(packed, rows)

    pooling = Pooling(
        tf.compat.as_str(own["combiner"]),
        own["padding_index"] if own["padded"] else None,
        tf.cast(max_norm, tf.float32),
        out_of_range="skip",  # The forward pass has raised any error.
    )
    with tf.GradientTape() as tape:
        tape.watch(weights)
        bags = Bags(ids, row_splits if own["ragged"] else None, weights)
        layout = RowLayout(own["bits"], own["width"])
        pooled = _pool_portably(gather, shape[0], layout, bags, pooling)
    return tape.gradient(pooled, weights, tf.convert_to_tensor(upstream))


tf.RegisterGradient("QuantizedEmbeddingBag")(_gradient)
tf.RegisterGradient("ResourceQuantizedEmbeddingBag")(_gradient)
