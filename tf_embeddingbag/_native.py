"""Calls the compiled ops, and registers their gradients."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._bags import Bags, Ordering, from_ordering
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import Table
from tf_embeddingbag._library import has_cuda_kernels, on_host, ops
from tf_embeddingbag._pooling import Pooling

# The input lists of the lookup ops, in order, and the attributes that their gradients repeat.
INPUTS = ("params", "indices", "row_splits", "weights", "max_norm")
_ATTRIBUTES = ("combiner", "ragged", "weighted", "padded", "padding_index", "skip_out_of_range")

# Otherwise `tf.function` would run the lookups of one variable one after another.
_private_api.register_read_only_resource_op("ResourceEmbeddingBag")
_private_api.register_read_only_resource_op("ResourceEmbeddingBagGrad")


class Request(NamedTuple):
    """One table's part of a lookup op. Errors call it by its label."""

    bags: Bags
    pooling: Pooling
    label: str = ""


def pool(table: Table, bags: Bags, pooling: Pooling) -> tf.Tensor:
    return pool_all([table], [Request(bags, pooling)])[0]


def op_key(table: Table) -> Hashable:
    """What the tables of one op have in common."""
    return table.dtype, isinstance(table, tf.Variable), table.device


def pool_all(tables: Sequence[Table], requests: Sequence[Request]) -> list[tf.Tensor]:
    """In one op, for tables with one `op_key`."""
    params, arguments = [as_input(table) for table in tables], joint_arguments(requests)
    with asserting([check for request in requests for check in request.bags.checks]):
        if isinstance(tables[0], tf.Variable):
            return list(ops.resource_embedding_bag(params, T=tables[0].dtype, **arguments).output)
        return list(ops.embedding_bag(params, **arguments).output)


def as_input(table: Table) -> tf.Tensor:
    if not isinstance(table, tf.Variable):
        return table
    _private_api.variable_accessed(table)  # Or a tape would not watch it.
    return table.handle


def combine_segments(
    data: tf.Tensor,
    indices: tf.Tensor,
    segment_ids: tf.Tensor,
    weights: tf.Tensor | None,
    combiner: str,
    num_segments: tf.Tensor | None,
) -> tf.Tensor:
    return ops.sparse_segment_combine(
        data,
        indices,
        segment_ids,
        0.0 if weights is None else weights,
        _host_constant(-1, tf.int64) if num_segments is None else num_segments,
        combiner=combiner,
        weighted=weights is not None,
    ).output


def order_sparse(indices: tf.Tensor, dense_shape: tf.Tensor) -> Ordering:
    bags = ops.sparse_to_bags(indices, dense_shape)
    return Ordering(bags.row_splits, bags.order, reorder=ops.reorder_entries)


def order_segments(segment_ids: tf.Tensor, num_segments: tf.Tensor | None) -> Ordering:
    count = _host_constant(-1, tf.int64) if num_segments is None else num_segments
    bags = ops.segments_to_bags(segment_ids, count)
    return Ordering(bags.row_splits, bags.order, reorder=ops.reorder_entries)


def lookup_arguments(bags: Bags, pooling: Pooling) -> dict[str, list[Any]]:
    return {
        "indices": [bags.ids],
        "row_splits": [0 if bags.row_splits is None else bags.row_splits],
        "weights": [0.0 if bags.weights is None else bags.weights],
        "max_norm": [_host_constant(pooling.max_norm or math.inf, tf.float64)],
        "combiner": [pooling.combiner],
        "ragged": [bags.row_splits is not None],
        "weighted": [bags.weights is not None],
        "padded": [pooling.padding_index is not None],
        "padding_index": [pooling.padding_index or 0],
        "skip_out_of_range": [pooling.out_of_range == "skip"],
    }


def _host_constant(value: float, dtype: tf.DType) -> Any:
    if not has_cuda_kernels():
        return value  # An op converts it faster.
    with on_host():
        return tf.constant(value, dtype)


def joint_arguments(requests: Sequence[Request]) -> dict[str, list[Any]]:
    arguments = lookup_arguments(requests[0].bags, requests[0].pooling)
    for request in requests[1:]:
        for name, values in lookup_arguments(request.bags, request.pooling).items():
            arguments[name] += values
    arguments["label"] = [request.label for request in requests]
    if len({ids.dtype for ids in arguments["indices"]}) > 1:
        arguments["indices"] = [tf.cast(ids, tf.int64) for ids in arguments["indices"]]
    return arguments


def attributes_of_table(op: tf.Operation, table: int, *more: str) -> dict[str, Any]:
    """One table's values of a lookup op's attributes, in which an empty list means the default."""
    defaults = {"combiner": b"sum", "padding_index": 0}
    lists = {name: op.get_attr(name) for name in (*_ATTRIBUTES, *more)}
    return {name: own[table] if own else defaults.get(name, False) for name, own in lists.items()}


def _lookup_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[Any]:
    count = len(op.outputs) // 2
    inputs = {name: list(op.inputs[i * count : (i + 1) * count]) for i, name in enumerate(INPUTS)}
    attributes = {name: op.get_attr(name) or [] for name in _ATTRIBUTES}
    unwanted = _private_api.unwanted_inputs(op)
    weighted = attributes["weighted"] or [False] * count
    first_weights = INPUTS.index("weights") * count
    wants_params = [i not in unwanted for i in range(count)]
    wants_weights = [weighted[i] and first_weights + i not in unwanted for i in range(count)]

    by_handle = inputs["params"][0].dtype == tf.resource
    result = (ops.resource_embedding_bag_grad if by_handle else ops.embedding_bag_grad)(
        **inputs,
        **attributes,
        grad=[tf.convert_to_tensor(gradient) for gradient in upstream[:count]],
        argmax=list(op.outputs[count:]),
        wants_params_grad=wants_params,
        wants_weights_grad=wants_weights,
    )

    gradients: list[Any] = [None] * len(op.inputs)
    for i, params in enumerate(inputs["params"]):
        if wants_params[i]:
            gradients[i] = result.params_grad[i]
            if by_handle:
                shape = _private_api.variable_shape(params)
                gradients[i] = tf.IndexedSlices(gradients[i], result.rows[i], shape)
        if wants_weights[i]:
            gradients[first_weights + i] = result.weights_grad[i]
    return gradients


def _segment_gradient(op: tf.Operation, upstream: tf.Tensor, _: tf.Tensor) -> list[Any]:
    """The gradient of an `EmbeddingBag` on the same entries, put into bags."""
    data, indices, segment_ids, weights, num_segments = op.inputs
    unwanted = _private_api.unwanted_inputs(op)
    weighted = op.get_attr("weighted")
    wants_data, wants_weights = 0 not in unwanted, weighted and 3 not in unwanted
    ordering = order_segments(segment_ids, num_segments)
    bags = from_ordering(ordering, indices, weights if weighted else None)
    result = ops.embedding_bag_grad(
        [data],
        **lookup_arguments(bags, Pooling(tf.compat.as_str(op.get_attr("combiner")))),
        grad=[tf.convert_to_tensor(upstream)],
        argmax=[op.outputs[1]],
        wants_params_grad=[wants_data],
        wants_weights_grad=[wants_weights],
    )
    weights_gradient = None
    if wants_weights:
        weights_gradient = tf.scatter_nd(
            ordering.order[:, None], result.weights_grad[0], tf.shape(weights, tf.int64)
        )
    return [result.params_grad[0] if wants_data else None, None, None, weights_gradient, None]


def _reorder_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    order = op.inputs[1]
    return [tf.math.unsorted_segment_sum(upstream, order, tf.size(order)), None]


tf.RegisterGradient("ReorderEntries")(_reorder_gradient)
tf.RegisterGradient("EmbeddingBag")(_lookup_gradient)
tf.RegisterGradient("ResourceEmbeddingBag")(_lookup_gradient)
tf.RegisterGradient("SparseSegmentCombine")(_segment_gradient)
tf.no_gradient("SegmentsToBags")
tf.no_gradient("SparseToBags")
