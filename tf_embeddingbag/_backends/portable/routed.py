"""Routed matmul in stock TensorFlow ops, with no shape that depends on the values of the routes.

Rows are dealt into blocks of equal size, each for one route, and one batched product does them all.
With blocks of the mean size of a group, padding at most doubles the rows and the matrices.
"""

import math

import tensorflow as tf

from tf_embeddingbag._inputs.bags import with_dense_gradient
from tf_embeddingbag._inputs.checks import Check, are_equal, asserting, first_culprit, gated
from tf_embeddingbag._inputs.tensors import accumulator_dtype


def multiply(
    x: tf.Tensor, weights: tf.Tensor, routes: tf.Tensor, bias: tf.Tensor | None
) -> tf.Tensor:
    num_routes, width, units = tf.unstack(tf.shape(weights), 3)
    shape = tf.concat([tf.shape(routes), [units]], axis=0)
    checks = _shape_checks(x, weights, routes, bias)
    routes = tf.cast(tf.reshape(routes, [-1]), tf.int64)
    known = (routes >= 0) & (routes < tf.cast(num_routes, tf.int64))

    with asserting(checks := [*checks, _route_check(routes, known, num_routes)]):
        known = gated(known, checks)
        routes = tf.cast(tf.where(known, routes, tf.zeros_like(routes)), tf.int32)
        slots, block_size, route_of_block = _deal(routes, tf.maximum(num_routes, 1))
        blocks = tf.size(route_of_block)
        rows = tf.cast(tf.reshape(x, [tf.size(routes), width]), accumulator_dtype(x.dtype))
        rows = tf.math.unsorted_segment_sum(rows, slots, blocks * block_size)
        products = tf.reshape(rows, [blocks, block_size, width]) @ _take(weights, route_of_block)
        if bias is not None:
            products += tf.expand_dims(_take(bias, route_of_block), 1)
        output = _take(tf.reshape(products, [blocks * block_size, units]), slots)
        # For where nothing can raise.
        output = tf.where(tf.expand_dims(known, 1), output, tf.constant(math.nan, output.dtype))
        return tf.reshape(tf.cast(output, x.dtype), shape)


def _deal(routes: tf.Tensor, num_routes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns each row's slot, the slots in a block, and each block's route."""
    rows = tf.size(routes)
    block_size = tf.maximum((rows + num_routes - 1) // num_routes, 1)
    most_blocks = (rows + num_routes * (block_size - 1)) // block_size
    counts = tf.math.unsorted_segment_sum(tf.ones_like(routes), routes, num_routes)
    padding_before = tf.cumsum(-counts % block_size, exclusive=True)
    order = tf.argsort(routes, stable=True)
    slots = tf.math.unsorted_segment_sum(tf.range(rows), order, rows)
    slots += tf.gather(padding_before, routes)
    # Each block in use is named by the row in its first slot. The others multiply zeros.
    leaders = tf.where(tf.equal(slots % block_size, 0), routes, 0)
    route_of_block = tf.math.unsorted_segment_sum(leaders, slots // block_size, most_blocks)
    return slots, block_size, route_of_block


def _take(tensor: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    wide = tf.cast(tensor, accumulator_dtype(tensor.dtype))
    return tf.gather(with_dense_gradient(wide), positions)


def _shape_checks(
    x: tf.Tensor, weights: tf.Tensor, routes: tf.Tensor, bias: tf.Tensor | None
) -> list[Check]:
    """For shapes that were not fully known while tracing."""
    sizes = tf.shape(weights)
    rows = tf.concat([tf.shape(routes), sizes[1:2]], axis=0)
    requirements = [(x, rows, "x must have the shape of routes, then the matrices' rows.")]
    if bias is not None:
        requirements.append((bias, sizes[::2], "bias must be [routes, out]."))
    return [
        Check(are_equal(tf.shape(tensor), shape), [text, "Expected:", shape])
        for tensor, shape, text in requirements
    ]


def _route_check(routes: tf.Tensor, known: tf.Tensor, num_routes: tf.Tensor) -> Check:
    text = "A route is outside the range. Its flat position, the route, the number of routes:"
    return Check(tf.reduce_all(known), [text, *first_culprit(~known, routes), num_routes])
