"""The same lookups in stock TensorFlow ops, with no shape that depends on the values of ids.

Stock ops cannot raise under XLA, so besides being asserted, a bad id makes its bag NaN, and any
other failed check makes every bag NaN.
"""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._inputs.bags import Bags, Ordering, bag_of_each, with_dense_gradient
from tf_embeddingbag._inputs.checks import Check, asserting, gated, same_shape
from tf_embeddingbag._inputs.pooling import DIVISORS, Pooling
from tf_embeddingbag._inputs.tensors import Matrix, accumulator_dtype, shape_of


class _DenseLayout:
    """Bags along the last axis of the ids. Values have one more axis, for columns."""

    def __init__(self, ids: tf.Tensor) -> None:
        self.positions = tf.range(tf.shape(ids)[-1])[:, None]
        # Some versions of onnxruntime pass over a negative axis of an empty tensor.
        self._axis = -2 if ids.shape.rank is None else ids.shape.rank - 1

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis=self._axis)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(values, axis=self._axis)

    def spread(self, per_bag: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(per_bag, axis=-2)


class _RaggedLayout:
    """Bags between row splits."""

    def __init__(self, ids: tf.Tensor, row_splits: tf.Tensor) -> None:
        self.positions = tf.range(tf.size(ids))[:, None]
        self._count = tf.size(row_splits) - 1
        self._bag_of = bag_of_each(ids, row_splits)

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self._bag_of, self._count)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_max(values, self._bag_of, self._count)

    def spread(self, per_bag: tf.Tensor) -> tf.Tensor:
        return tf.gather(per_bag, self._bag_of)


_Layout = _DenseLayout | _RaggedLayout
_Read = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
_Gather = Callable[[tf.Variable, tf.Tensor], tf.Tensor]


# No gradient will be taken, so lookups make no provision for one.
is_serving = Scoped(False)


def pool(table: Matrix, bags: Bags, pooling: Pooling, gather_trained: _Gather) -> tf.Tensor:
    """`gather_trained(table, ids)` reads a variable, such that its gradient never names row -1."""
    read = functools.partial(gather, gather_trained, table)
    return pool_read(table, read, bags, pooling)


def pool_read(table: Matrix, read: _Read, bags: Bags, pooling: Pooling) -> tf.Tensor:
    """Takes only the table's shape and type."""
    pooled = pool_rows(read, shape_of(table)[0], accumulator_dtype(table.dtype), bags, pooling)
    pooled = tf.cast(pooled, table.dtype)
    if table.shape.rank == 2:
        return pooled
    return tf.reshape(
        pooled, tf.concat([tf.shape(pooled, tf.int64)[:-1], shape_of(table)[1:]], axis=0)
    )


def pool_packed(
    gather: Callable[..., tf.Tensor],
    rows: tf.Tensor,
    layout: RowLayout,
    bags: Bags,
    pooling: Pooling,
) -> tf.Tensor:
    def read(ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        return layout.unpack(gather(only(kept, ids)))

    return pool_rows(read, rows, tf.float32, bags, pooling)


def checks_of(bags: Bags) -> tuple[Check, ...]:
    """All but that of the ids."""
    ids, splits, checks = bags.ids, bags.row_splits, bags.checks
    if splits is not None:
        size, in_order = tf.size(ids, tf.int64), tf.reduce_all(splits[:-1] <= splits[1:])
        holds = in_order & tf.equal(splits[0], 0) & tf.equal(splits[-1], size)
        checks += (
            Check(holds, ["row_splits must rise from 0 to the number of ids.", splits, size]),
        )
    if bags.weights is not None:
        checks += same_shape(bags.weights, ids, "weights must have the shape of indices.")
    return checks


def pool_rows(
    read: _Read,
    row_count: tf.Tensor | None,
    dtype: tf.DType,
    bags: Bags,
    pooling: Pooling,
) -> tf.Tensor:
    """`read(ids, kept)` gives a vector of `dtype` for each id: its row if it is kept."""
    ids = tf.cast(bags.ids, tf.int64)
    layout = _DenseLayout(ids) if bags.row_splits is None else _RaggedLayout(ids, bags.row_splits)
    checks = checks_of(bags)
    kept, bad, id_checks = pooling.classify(ids, row_count)

    with asserting(checks + id_checks):
        kept = gated(kept, checks + id_checks)
        # From here on, whatever belongs to an entry has an axis for columns.
        kept, bad = tf.expand_dims(kept, -1), tf.expand_dims(bad, -1)
        weights = tf.ones_like(ids, dtype) if bags.weights is None else bags.weights
        weights = only(kept, tf.expand_dims(weights, -1))
        divisor, kept = _divisors(pooling.combiner, weights, kept, layout)
        rows = only(kept, read(ids, tf.squeeze(kept, -1)))
        if pooling.max_norm is not None:
            rows = clip(rows, pooling.max_norm)
        if pooling.combiner == "max":
            wins = _winners(tf.stop_gradient(rows * weights), kept, layout)
            # Selected apart, so that an infinite loser cannot spoil a gradient.
            pooled = layout.sum(only(wins, rows)) * layout.sum(only(wins, weights))
        else:
            pooled = layout.sum(rows if bags.weights is None else rows * only(kept, weights))
        if divisor is not None:
            pooled /= divisor
        if not checks + id_checks:
            return pooled

        sound = tf.equal(layout.sum(tf.cast(bad, tf.int32)), 0)
        sound = functools.reduce(tf.logical_and, (check.holds for check in checks), sound)
        return tf.where(sound, pooled, tf.constant(math.nan, dtype))


def order_segments(segment_ids: tf.Tensor, num_segments: tf.Tensor | None) -> Ordering:
    segment_ids = tf.cast(segment_ids, tf.int64)
    if num_segments is None:
        num_segments = tf.maximum(tf.reduce_max(segment_ids), -1) + 1
    inside = (segment_ids >= 0) & (segment_ids < num_segments)
    message = ["segment_ids must be at least 0 and below num_segments:", num_segments]
    return _order(segment_ids, inside, num_segments, message, tf.range(tf.size(segment_ids)))


def order_sparse(indices: tf.Tensor, dense_shape: tf.Tensor) -> Ordering:
    strides = tf.math.cumprod(dense_shape[:-1], exclusive=True, reverse=True)
    bag_of = tf.reduce_sum(indices[:, :-1] * strides, axis=1)
    inside = tf.reduce_all((indices >= 0) & (indices < dense_shape), axis=1)
    message = ["The SparseTensor has an entry outside its dense_shape:", dense_shape]
    by_last_axis = tf.argsort(indices[:, -1], stable=True)
    return _order(bag_of, inside, tf.reduce_prod(dense_shape[:-1]), message, by_last_axis)


def _order(
    bag_of: tf.Tensor, inside: tf.Tensor, count: tf.Tensor, message: list[object], ties: tf.Tensor
) -> Ordering:
    """Sorts entries by bag, and within a bag in the order `ties`."""
    order = tf.gather(ties, tf.argsort(tf.gather(bag_of, ties), stable=True))
    row_splits = tf.cumsum(_histogram(only(inside, bag_of + 1), count + 1))
    return Ordering(row_splits, tf.cast(order, tf.int64), (Check(tf.reduce_all(inside), message),))


def gather(gather_trained: _Gather, table: Matrix, ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    """The flattened row of each kept id, and any row for the others."""
    dtype = accumulator_dtype(table.dtype)
    if table.shape[:1].is_fully_defined() and table.shape[0] == 0:
        table = tf.concat([table, tf.zeros([1, *table.shape[1:]], table.dtype)], axis=0)
    if not isinstance(table, tf.Variable):
        table = with_dense_gradient(tf.cast(table, dtype))
    if isinstance(table, tf.Variable) and table.trainable and not is_serving.get():
        # A lazy optimizer moves each row that a gradient names, so it may name only kept ones.
        stand_in = tf.maximum(tf.reduce_max(tf.where(kept, ids, tf.constant(-1, ids.dtype))), -1)
        rows = tf.cast(gather_trained(table, tf.where(kept, ids, stand_in)), dtype)
    else:
        rows = tf.cast(tf.gather(table, only(kept, ids)), dtype)
    if table.shape.rank == 2:
        return rows
    width = tf.reduce_prod(shape_of(table)[1:])
    return tf.reshape(rows, tf.concat([tf.shape(ids, tf.int64), [width]], axis=0))


def gather_or_nothing(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """If the ids are all -1, it gives zeros and reads no row."""
    size = tf.size(ids)
    count = tf.where(tf.reduce_max(ids) < 0, 0, size)
    rows = tf.gather(table, tf.reshape(ids, [-1])[:count])
    rows = tf.math.unsorted_segment_sum(rows, tf.range(size)[:count], size)
    rows = tf.reshape(rows, tf.concat([tf.shape(ids, tf.int64), shape_of(table)[1:]], axis=0))
    rows.set_shape(ids.shape.concatenate(table.shape[1:]))
    return rows


def _divisors(
    combiner: str, weights: tf.Tensor, kept: tf.Tensor, layout: _Layout
) -> tuple[tf.Tensor | None, tf.Tensor]:
    """Each bag's divisor, if any, and `kept` without the bags whose divisor is zero."""
    if (functions := DIVISORS[combiner]) is None:
        return None, kept
    of_weight, of_total = functions
    total = layout.sum(of_weight(weights))
    is_zero = tf.equal(total, 0)
    return of_total(tf.where(is_zero, tf.ones_like(total), total)), kept & ~layout.spread(is_zero)


def clip(rows: tf.Tensor, max_norm: float) -> tf.Tensor:
    limit = tf.convert_to_tensor(max_norm, rows.dtype)
    squared_norm = tf.reduce_sum(tf.square(rows), axis=-1, keepdims=True)
    within = tf.sqrt(tf.stop_gradient(squared_norm)) <= limit
    # The root's gradient at a row of zeros would be NaN.
    norm = tf.sqrt(tf.where(within, tf.ones_like(squared_norm), squared_norm))
    return rows * tf.where(within, tf.ones_like(norm), limit / norm)


def _winners(values: tf.Tensor, kept: tf.Tensor, layout: _Layout) -> tf.Tensor:
    """In each bag and column, marks the first NaN, or else the first of the largest values."""
    # unsorted_segment_max never returns less than the lowest finite number, so the tiers below
    # and above the finite numbers are told apart first.
    is_nan = tf.math.is_nan(values)
    tier = only(kept, 1 + tf.cast(values > -math.inf, tf.int32) + 2 * tf.cast(is_nan, tf.int32))
    contends = kept & tf.equal(tier, layout.spread(layout.max(tier)))
    numbers = tf.where(contends & ~is_nan, values, tf.constant(-math.inf, values.dtype))
    best = contends & (tf.not_equal(tier, 2) | tf.equal(values, layout.spread(layout.max(numbers))))
    earliness = tf.where(best, -layout.positions, tf.int32.min)
    return best & tf.equal(earliness, layout.spread(layout.max(earliness)))


def _histogram(values: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(values), values, size)


def only(where: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Zeroes the other values. A product would let NaN and infinity through."""
    return tf.where(where, values, tf.zeros([], values.dtype))
