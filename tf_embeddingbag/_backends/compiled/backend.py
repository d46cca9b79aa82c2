"""Calls the compiled ops."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.compiled import rereading
from tf_embeddingbag._backends.compiled.calls import lookup_arguments, run_search
from tf_embeddingbag._backends.compiled.plan import plan
from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._backends.portable import updates
from tf_embeddingbag._backends.requests import (
    Hits,
    Parts,
    Request,
    Search,
    Softmax,
    Sums,
    Update,
    grouped,
)
from tf_embeddingbag._backends.row_layout import LAYOUT_VERSION, RowLayout
from tf_embeddingbag._framework import autodiff, tf_variables, tracing
from tf_embeddingbag._framework.library import host_constant, ops
from tf_embeddingbag._inputs.bags import Bags, Ordering, renumbered
from tf_embeddingbag._inputs.checks import asserting
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import TABLE_DTYPES, Matrix, shape_of

for _op in (
    "EmbeddingBag",
    "EmbeddingBagGrad",
    "QuantizedEmbeddingBag",
    "RowNorms",
    "RowNormsGrad",
    "TopRows",
):
    tracing.register_read_only(f"Resource{_op}")


class Compiled(Backend):
    has_our_ops = True

    @staticmethod
    def order_sparse(indices: tf.Tensor, dense_shape: tf.Tensor) -> Ordering:
        row_splits, order = ops.sparse_to_bags(indices, dense_shape)
        return Ordering(row_splits, order, reorder=ops.reorder_entries)

    @staticmethod
    def order_segments(segment_ids: tf.Tensor, num_segments: tf.Tensor | None) -> Ordering:
        row_splits, order = ops.segments_to_bags(segment_ids, _given_or_inferred(num_segments))
        return Ordering(row_splits, order, reorder=ops.reorder_entries)

    def pool(self, request: Request) -> tf.Tensor:
        is_variable = isinstance(request.rows, tf.Variable) and request.layout is None
        if is_variable and rereading.needs_a_copy(request.bags, request.pooling):
            request = self._in_a_copy(request)
        return _in_one_op([request])[0]

    def _in_a_copy(self, request: Request) -> Request:
        """The same lookup in its distinct rows. A bad id is left to the op."""
        table, bags, pooling, label, _ = request
        ids = tf.cast(bags.ids, tf.int64)
        kept, bad, _ = pooling.classify(ids, shape_of(table)[0])
        if tf.reduce_any(bad):
            return request
        unique = ops.unique_keys(tf.where(kept, ids, -1), padded=True, padding_index=-1)
        # In the table's order, on which the last bits of a GPU's gradient depend.
        distinct, places = np.unique(unique.unique_keys, return_inverse=True)
        numbers = np.append(places, -1)[unique.numbers.numpy()]  # Padding stays -1.
        rows = self.pool(Request(table, Bags(tf.constant(distinct[:, None])), Pooling()))
        return Request(rows, *renumbered(bags, pooling, tf.constant(numbers)), label)

    def pool_all(self, requests: Sequence[Request]) -> dict[str, tf.Tensor]:
        # Eagerly, a gradient could not tell which results of one op the loss leaves out.
        if tf.executing_eagerly() and autodiff.is_recording():
            return super().pool_all(requests)
        calls = grouped(
            requests, lambda r: (r.rows.dtype, isinstance(r.rows, tf.Variable), r.rows.device)
        )
        pairs = (zip(call, _in_one_op(call), strict=True) for call in calls)
        return {request.label: pooled for request, pooled in itertools.chain(*pairs)}

    def pool_segments(self, request: Request, segment_ids: tf.Tensor, count: Any) -> tf.Tensor:
        if isinstance(request.rows, tf.Variable):  # The op would read all of it.
            return super().pool_segments(request, segment_ids, count)
        weights = request.bags.weights
        return ops.sparse_segment_combine(
            request.rows,
            request.bags.ids,
            segment_ids,
            0.0 if weights is None else weights,
            _given_or_inferred(count),
            combiner=request.pooling.combiner,
            weighted=weights is not None,
        ).output

    def bags_by_first_axis(self, ids: tf.SparseTensor, weights: tf.Tensor | None) -> Bags:
        return Bags(ids.values, ops.sorted_row_splits(ids.indices), weights)

    def gather(self, shards: Sequence[Matrix], ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Only the batch's distinct rows travel."""
        split = Partition.of_shards(shards).split(ids, padding=-1)
        return split.join(list(map(tf.gather, shards, split.ids()))), split.numbers

    @staticmethod
    def merge(gradient: tf.IndexedSlices, rows: tf.Tensor) -> tf.IndexedSlices:
        indices, values = ops.merge_slices(gradient.indices, gradient.values, rows)
        return tf.IndexedSlices(values, indices, gradient.dense_shape)

    def update(self, distinct: Sequence[Update]) -> None:
        for call in plan(distinct):
            call.run()

    def update_by_formula(self, update: Update) -> None:
        table, step, gradient = update
        updates.apply_to_distinct(table, step, self.merge(gradient, shape_of(table)[0]))

    def row_norms(self, rows: Matrix, ids: tf.Tensor, padding: int | None) -> tf.Tensor | None:
        # Eagerly, the gradient is stored anyway, and a copy is safe from an update before it.
        if not isinstance(rows, tf.Variable) or rows.dtype.size < 4 or tf.executing_eagerly():
            return None
        if autodiff.has_tangent(rows.handle):
            return None
        handle = tf_variables.watched_handle(rows)
        return ops.resource_row_norms(handle, ids, rows.dtype, padding is not None, padding or 0)[0]

    def distinct(self, ids: tf.Tensor) -> tf.Tensor:
        return Partition.of_keys(1).split(ids).distinct

    def sum_axes(self, x: Parts, axes: list[int], keepdims: bool = False) -> Sums:
        if x.values.dtype not in TABLE_DTYPES:
            return super().sum_axes(x, axes, keepdims)
        return Sums(*ops.coo_sum(*x, axes=axes, keepdims=keepdims))

    def routed_matmul(self, x: tf.Tensor, weights: tf.Tensor, routes: tf.Tensor, bias: Any) -> Any:
        biased = bias is not None
        return ops.routed_matmul(x, weights, routes, bias if biased else 0, biased=biased)

    @staticmethod
    def log_sum_exp(softmax: Softmax) -> tf.Tensor:
        return ops.log_sum_exp_of_scores(*softmax).output

    def top_k(self, rows: Matrix, layout: RowLayout | None, search: Search) -> Hits:
        options = {"bits": layout.bits, "layout_version": LAYOUT_VERSION} if layout else {}
        if isinstance(rows, tf.Variable):
            return run_search(ops.resource_top_rows, rows.handle, search, T=rows.dtype, **options)
        return run_search(ops.top_rows, tf.stop_gradient(rows), search, **options)


class CompiledOnGpu(Compiled):
    """A scan is all matrix products, which stock ops leave to cuBLAS."""

    log_sum_exp = staticmethod(Backend.log_sum_exp)
    top_k = Backend.top_k
    row_norms = Backend.row_norms
    distinct = Backend.distinct


def _given_or_inferred(num_segments: tf.Tensor | None) -> Any:
    return host_constant(-1, tf.int64) if num_segments is None else num_segments


def _in_one_op(requests: Sequence[Request]) -> list[tf.Tensor]:
    """Their rows have one type and one device, and are all variables or all tensors."""
    arguments, params = lookup_arguments(requests), [request.rows for request in requests]
    dtype, by_handle = params[0].dtype, isinstance(params[0], tf.Variable)
    if by_handle:
        params = [tf_variables.watched_handle(variable) for variable in params]
    with asserting([check for request in requests for check in request.bags.checks]):
        if layouts := [request.layout for request in requests if request.layout]:
            op = ops.resource_quantized_embedding_bag if by_handle else ops.quantized_embedding_bag
            bits, width = [each.bits for each in layouts], [each.width for each in layouts]
            return list(
                op(params, bits=bits, width=width, layout_version=LAYOUT_VERSION, **arguments)
            )
        if by_handle:
            return list(ops.resource_embedding_bag(params, T=dtype, **arguments).output)
        return list(ops.embedding_bag(params, **arguments).output)
