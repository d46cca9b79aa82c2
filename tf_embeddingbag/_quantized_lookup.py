"""Lookups in quantized tables: by the compiled ops, by stock ops, and the weights' gradient."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _native, _portable, _private_api
from tf_embeddingbag._backend import backend_for
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._gradients import if_rows_are_unchanged
from tf_embeddingbag._inputs import Table, shape_of
from tf_embeddingbag._library import ops
from tf_embeddingbag._lookup_ops import INPUTS, TableCall
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag._quantized import LAYOUT_VERSION, RowLayout
from tf_embeddingbag._sources import RowSource

_WEIGHTS = INPUTS.index("weights")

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
        call, position = TableCall.of(op, table, "bits", "width"), _WEIGHTS * count + table
        if position not in unwanted and call.attributes["weighted"]:
            gradient = _weights_gradient(call, upstream[table])
            _, gradients[position] = if_rows_are_unchanged(
                call, op.outputs[table], functools.partial(_pool_again, call), None, gradient
            )
    return gradients


def _pool_again(call: TableCall) -> tf.Tensor:
    layout = {name: [call.attributes[name]] for name in ("bits", "width")}
    arguments = call.arguments() | layout
    return ops.resource_quantized_embedding_bag(layout_version=LAYOUT_VERSION, **arguments)[0]


def _weights_gradient(call: TableCall, upstream: tf.Tensor) -> tf.Tensor:
    gather = functools.partial(call.gather, dtype=tf.int8)
    layout = RowLayout(call.attributes["bits"], call.attributes["width"])
    with tf.GradientTape() as tape:
        tape.watch(call.weights)
        bags, pooling = call.bags(), call.pooling(tf.float32)
        pooled = _pool_portably(gather, call.shape()[0], layout, bags, pooling)
    return tape.gradient(pooled, call.weights, tf.convert_to_tensor(upstream))


tf.RegisterGradient("QuantizedEmbeddingBag")(_gradient)
tf.RegisterGradient("ResourceQuantizedEmbeddingBag")(_gradient)
_private_api.register_forward_mode("ResourceQuantizedEmbeddingBag", twin="QuantizedEmbeddingBag")
