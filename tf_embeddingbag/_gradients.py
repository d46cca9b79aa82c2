"""The gradients of the compiled lookups in tensors and variables, and the gradients of those."""

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _native, _portable, _private_api, _rereading
from tf_embeddingbag._bags import from_ordering
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import accumulator_dtype
from tf_embeddingbag._library import ops
from tf_embeddingbag._lookup_ops import ATTRIBUTES, INPUTS, TableCall
from tf_embeddingbag._pooling import Pooling

_WEIGHTS = INPUTS.index("weights")


def with_distinct_rows(values: tf.Tensor, rows: tf.Tensor, shape: tf.Tensor) -> tf.IndexedSlices:
    """Slices that stay distinct when they are added to others of the same variable."""
    slices = tf.IndexedSlices(values, rows, shape)
    slices._has_distinct_rows = True
    return slices


def has_distinct_rows(gradient: Any) -> bool:
    return hasattr(gradient, "_has_distinct_rows")


def _lookup_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[Any]:
    count = op.get_attr("N")
    gradients: list[Any] = [None] * len(op.inputs)
    used = [i for i in range(count) if count == 1 or not _is_filler(upstream[i])]
    calls = {i: TableCall.of(op, i) for i in used}
    if not calls:
        return gradients
    unwanted = _private_api.unwanted_inputs(op)
    wants_params = [i not in unwanted for i in used]
    wants_weights = [
        call.attributes["weighted"] and _WEIGHTS * count + i not in unwanted
        for i, call in calls.items()
    ]

    by_handle = op.inputs[0].dtype == tf.resource
    result = (ops.resource_embedding_bag_grad if by_handle else ops.embedding_bag_grad)(
        **{name: [getattr(call, name) for call in calls.values()] for name in INPUTS},
        **{name: [call.attributes[name] for call in calls.values()] for name in ATTRIBUTES},
        grad=[tf.convert_to_tensor(upstream[i]) for i in used],
        argmax=[op.outputs[count + i] for i in used],
        wants_params_grad=wants_params,
        wants_weights_grad=wants_weights,
    )

    for place, (i, call) in enumerate(calls.items()):
        of_params, of_weights = if_rows_are_unchanged(
            call,
            op.outputs[i],
            functools.partial(_pool_again, call, op.outputs[i].dtype),
            result.params_grad[place] if wants_params[place] else None,
            result.weights_grad[place] if wants_weights[place] else None,
        )
        if by_handle and of_params is not None:
            shape = _private_api.variable_shape(call.params)
            of_params = with_distinct_rows(of_params, result.rows[place], shape)
        gradients[i], gradients[_WEIGHTS * count + i] = of_params, of_weights
    return gradients


def _is_filler(upstream: Any) -> bool:
    """TensorFlow makes up zeros for an output that the loss does not use."""
    if not tf.is_symbolic_tensor(upstream) or upstream.op.type not in (
        "Const",
        "Fill",
        "ZerosLike",
    ):
        return False
    return bool(upstream.op.name.rpartition("/")[2].startswith("zeros"))


def _pool_again(call: TableCall, dtype: tf.DType) -> tf.Tensor:
    return ops.resource_embedding_bag(T=dtype, **call.arguments()).output[0]


def if_rows_are_unchanged(
    call: TableCall, pooled: tf.Tensor, pool_again: Any, of_params: Any, of_weights: Any
) -> tuple[Any, Any]:
    """Returns the two gradients, or None for either. Those that read the table check it first."""
    clips = of_params is not None and _rereading.clips(call.max_norm)
    if not clips and of_weights is None:
        return of_params, None
    if not (checks := _rereading.checks(call.params, pooled, pool_again)):
        return of_params, of_weights
    with asserting(checks):
        of_params = tf.identity(of_params) if clips else of_params
        return of_params, None if of_weights is None else tf.identity(of_weights)


def _second_gradient(op: tf.Operation, *upstream: Any) -> list[Any]:
    """Differentiates the portable path's gradient, which takes memory for a row for each id."""
    count = op.get_attr("N")
    gradients: list[Any] = [None] * len(op.inputs)
    for i in range(count):
        call = TableCall.of(op, i)
        # An empty list means that all are wanted.
        gave_params, gave_weights = (
            (op.get_attr(f"wants_{name}_grad") or [True] * count)[i]
            for name in ("params", "weights")
        )
        first = _FirstGradient(
            call,
            op.inputs[len(INPUTS) * count + i],
            op.outputs[2 * count + i] if call.params.dtype == tf.resource else None,
        )
        own = first.differentiate(
            upstream[i] if gave_params else None,
            upstream[count + i] if gave_weights and call.attributes["weighted"] else None,
        )
        for place, gradient in zip((0, _WEIGHTS, len(INPUTS)), own, strict=True):
            gradients[place * count + i] = gradient
    return gradients


@dataclasses.dataclass(frozen=True)
class _FirstGradient:
    """One table's share of a gradient op. `rows` are those that its slices name, if it has any."""

    call: TableCall
    upstream: tf.Tensor
    rows: tf.Tensor | None

    def differentiate(self, of_params: Any, of_weights: Any) -> list[Any]:
        """Given those of its outputs, the gradients of the table, the weights and `upstream`."""
        if of_params is None and of_weights is None:
            return [None] * 3
        call, dtype = self.call, accumulator_dtype(self.upstream.dtype)
        bags, pooling, shape = call.bags(), call.pooling(dtype), call.shape()
        kept, _, _ = _portable.classify(tf.cast(bags.ids, tf.int64), shape[0], pooling)
        places = tf.where(tf.reshape(kept, [-1]))
        ids = tf.cast(tf.gather_nd(tf.reshape(bags.ids, [-1]), places), tf.int64)
        width = tf.reduce_prod(shape[1:])

        def spread(values: tf.Tensor) -> tf.Tensor:
            """From a row for each kept id to a vector for each entry."""
            flat = tf.reshape(tf.cast(values, dtype), [tf.size(ids, tf.int64), width])
            entries = tf.scatter_nd(places, flat, [tf.size(kept, tf.int64), width])
            return tf.reshape(entries, tf.concat([tf.shape(kept, tf.int64), [width]], axis=0))

        read = call.gather(ids, self.upstream.dtype)
        with tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch([read, call.weights, self.upstream])
            with tf.GradientTape(watch_accessed_variables=False) as inner:
                inner.watch([read, call.weights])
                pooled = _portable.pool_rows(
                    lambda *_: spread(read), shape[0], dtype, bags, pooling
                )
            seed = tf.reshape(tf.cast(self.upstream, dtype), tf.shape(pooled))
            firsts = inner.gradient(pooled, [read, call.weights], seed)
        if of_params is not None:
            own = ids if self.rows is None else tf.searchsorted(self.rows, ids)
            of_params = tf.gather(tf.convert_to_tensor(of_params), own)
        pairs = zip(firsts, (of_params, of_weights), strict=True)
        targets, seeds = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
        of_read, *others = outer.gradient(targets, [read, call.weights, self.upstream], seeds)
        if of_read is None:
            return [None, *others]
        if self.rows is None:
            return [tf.math.unsorted_segment_sum(of_read, ids, shape[0]), *others]
        return [tf.IndexedSlices(of_read, ids, _private_api.variable_shape(call.params)), *others]


def _segment_gradient(op: tf.Operation, upstream: tf.Tensor, _: tf.Tensor) -> list[Any]:
    """The gradient of an `EmbeddingBag` on the same entries, put into bags."""
    data, indices, segment_ids, weights, num_segments = op.inputs
    unwanted = _private_api.unwanted_inputs(op)
    weighted = op.get_attr("weighted")
    wants_data, wants_weights = 0 not in unwanted, weighted and 3 not in unwanted
    ordering = _native.order_segments(segment_ids, num_segments)
    bags = from_ordering(ordering, indices, weights if weighted else None)
    result = ops.embedding_bag_grad(
        [data],
        **_native.lookup_arguments(bags, Pooling(tf.compat.as_str(op.get_attr("combiner")))),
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


def _merge_gradient(op: tf.Operation, _: Any, upstream: tf.Tensor) -> list[Any]:
    places = tf.searchsorted(op.outputs[0], tf.cast(op.inputs[0], tf.int64))
    return [None, tf.gather(tf.convert_to_tensor(upstream), places), None]


# Forward mode cannot work through slices, and has a tangent of the table's size anyway.
_private_api.register_forward_mode("ResourceEmbeddingBag", twin="EmbeddingBag")
for _source in ("", "Resource"):
    tf.RegisterGradient(f"{_source}EmbeddingBag")(_lookup_gradient)
    tf.RegisterGradient(f"{_source}EmbeddingBagGrad")(_second_gradient)
tf.RegisterGradient("MergeSlices")(_merge_gradient)
tf.RegisterGradient("ReorderEntries")(_reorder_gradient)
tf.RegisterGradient("SparseSegmentCombine")(_segment_gradient)
tf.no_gradient("SegmentsToBags")
tf.no_gradient("SparseToBags")
