"""Calls the compiled ops."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_embeddingbag import _portable, _private_api, _rereading
from tf_embeddingbag._bags import Bags, Ordering, renumbered
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import Table, shape_of
from tf_embeddingbag._library import has_cuda_kernels, on_host, ops
from tf_embeddingbag._pooling import Pooling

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
    if isinstance(tables[0], tf.Variable) and _rereading.needs_a_copy(*requests[0][:2]):
        (table,), (request,) = tables, requests  # Under an eager tape, no op is shared.
        if (copied := _copy_rows(table, request)) is not None:
            tables, requests = [copied[0]], [copied[1]]
    params, arguments = [as_input(table) for table in tables], joint_arguments(requests)
    with asserting([check for request in requests for check in request.bags.checks]):
        if isinstance(tables[0], tf.Variable):
            return list(ops.resource_embedding_bag(params, T=tables[0].dtype, **arguments).output)
        return list(ops.embedding_bag(params, **arguments).output)


def _copy_rows(table: tf.Variable, request: Request) -> tuple[tf.Tensor, Request] | None:
    """The distinct rows and the same lookup in those, or None to leave a bad id to the op."""
    bags, pooling, label = request
    ids = tf.cast(bags.ids, tf.int64)
    kept, bad, _ = _portable.classify(ids, shape_of(table)[0], pooling)
    if tf.reduce_any(bad):
        return None
    unique = ops.unique_keys(tf.where(kept, ids, -1), padded=True, padding_index=-1)
    # In the table's order, on which the last bits of a GPU's gradient depend.
    distinct, places = np.unique(unique.unique_keys, return_inverse=True)
    numbers = np.append(places, -1)[unique.numbers.numpy()]  # Padding stays -1.
    rows = pool(table, Bags(tf.constant(distinct[:, None])), Pooling())
    return rows, Request(*renumbered(bags, pooling, tf.constant(numbers)), label)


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
