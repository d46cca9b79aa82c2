"""The two scans in stock ops. They loop over blocks of rows, and hold the scores of only one."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.portable import lookups
from tf_embeddingbag._backends.requests import Hits, Search, Softmax
from tf_embeddingbag._inputs.bags import bag_of_each
from tf_embeddingbag._inputs.checks import asserting, gated, may_be_converted
from tf_embeddingbag._inputs.ids import ascending_order
from tf_embeddingbag._inputs.tensors import Matrix, at_unit_length

# Enough to fill a GPU, and 64 MB of scores for each 1,000 queries.
BLOCK_ROWS = 16_384


def log_sum_exp(softmax: Softmax) -> tf.Tensor:
    queries, targets, rows, ids, biases = softmax
    if rows.shape[0] is not None and rows.shape[0] <= BLOCK_ROWS:
        return log_sum_exp_at_once(softmax)
    count, width = tf.shape(rows)[0], rows.shape[1] or tf.shape(rows)[1]
    blocks = tf.maximum((count + BLOCK_ROWS - 1) // BLOCK_ROWS, 1)
    size = (count + blocks - 1) // blocks
    filling = [0, blocks * size - count]
    parts = (
        tf.reshape(tf.pad(rows, [filling, [0, 0]]), [blocks, size, width]),
        tf.reshape(tf.pad(ids, [filling]), [blocks, size]),
        tf.reshape(tf.pad(biases, [filling], constant_values=-math.inf), [blocks, size]),
    )

    def of_block(block: Sequence[tf.Tensor]) -> tf.Tensor:
        def run(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
            return log_sum_exp_at_once(Softmax(queries, targets, rows, *block[1:]))

        return tf.recompute_grad(run)(queries, block[0])

    each = tf.map_fn(of_block, parts, parallel_iterations=1, fn_output_signature=rows.dtype)
    return _fold(tf.transpose(each))


def log_sum_exp_at_once(softmax: Softmax) -> tf.Tensor:
    queries, targets, rows, ids, biases = softmax
    scores = tf.matmul(queries, rows, transpose_b=True) + biases
    return _fold(tf.where(tf.equal(targets[:, None], ids), _nothing(scores), scores))


def _fold(scores: tf.Tensor) -> tf.Tensor:
    """As `tf.reduce_logsumexp`, whose gradient is NaN where all scores are -inf."""
    shift = tf.maximum(tf.stop_gradient(tf.reduce_max(scores, axis=1)), scores.dtype.min)
    total = tf.reduce_sum(tf.exp(scores - shift[:, None]), axis=1)
    is_empty = tf.equal(total, 0)
    logarithm = tf.math.log(tf.where(is_empty, tf.ones_like(total), total))
    return tf.where(is_empty, _nothing(total), shift + logarithm)


class Block(NamedTuple):
    """Consecutive rows."""

    first: tf.Tensor
    size: Any

    def ids(self) -> tf.Tensor:
        return self.first + tf.range(self.size, dtype=tf.int64)

    def of(self, matrix: Matrix) -> tf.Tensor:
        """A tensor's are not copied. Slicing a variable might copy all of it."""
        fits = matrix.shape.is_fully_defined() and matrix.shape[0] <= tf.int32.max
        if isinstance(matrix, tf.Variable) or not fits:
            return tf.gather(matrix, self.ids())
        row = matrix.shape[1:].as_list()
        return tf.slice(matrix, [tf.cast(self.first, tf.int32), *[0] * len(row)], [self.size, *row])


def top_k(read: Callable[[Block], tf.Tensor], count: Any, search: Search) -> Hits:
    """`read` gives some of the `count` rows, in the type of the queries."""
    queries, k, excluded = search.queries, search.k, search.excluded
    checks = () if excluded is None else lookups.checks_of(excluded)
    with asserting(checks):
        queries = tf.identity(gated(queries, checks))
    query_of = excluded and bag_of_each(excluded.ids, excluded.row_splits)
    shape = [tf.shape(queries)[0], k]
    best = Hits(tf.fill(shape, _nothing(queries)), tf.fill(shape, tf.constant(-1, tf.int64)))
    known, most = tf.get_static_value(count), max(BLOCK_ROWS, k)
    size = tf.minimum(count, most) if known is None else min(int(known), most)

    def scan(start: tf.Tensor, best: Hits) -> tuple[tf.Tensor, Hits]:
        # For XLA all blocks have one size, so the last is moved back to end with the table.
        first = tf.minimum(start, count - size)
        ids = (block := Block(first, size)).ids()
        scores = tf.matmul(queries, _as_read(read(block), search), transpose_b=True)
        if excluded is not None:
            scores += _exclusions(queries, query_of, excluded.ids - first, size)
        is_new = ids >= start
        for hidden in search.hidden:
            is_new &= tf.not_equal(ids, hidden)
        scores = tf.where(is_new & (scores > -math.inf), scores, _nothing(scores))
        # Of a tie, the first stays first.
        scores, places = tf.math.top_k(tf.concat([best.scores, scores], axis=1), k)
        old = tf.gather(best.ids, tf.minimum(places, k - 1), batch_dims=1)
        ids = tf.where(places < k, old, first + tf.cast(places - k, tf.int64))
        return start + size, Hits(scores, ids)

    start = tf.zeros([], tf.int64)
    if known is None or known > most:
        loose = [start.shape, Hits(*[tf.TensorShape([None, k])] * 2)]
        _, best = tf.while_loop(lambda at, _: at < count, scan, [start, best], loose, 1)
    elif known:
        _, best = scan(start, best)
    if not may_be_converted.get():
        return best
    # LiteRT's converter makes a constant -inf finite.
    return Hits(best.scores + tf.math.log(tf.cast(best.ids >= 0, queries.dtype)), best.ids)


def merged(parts: Sequence[Hits], k: int, by_key: bool = False) -> Hits:
    """The best of several shards. Unless `by_key`, each has higher ids than the one before."""
    scores, ids = (tf.concat(own, axis=1) for own in zip(*parts, strict=True))
    if by_key:
        order = ascending_order(ids)
        scores, ids = (tf.gather(own, order, batch_dims=1) for own in (scores, ids))
    scores, places = tf.math.top_k(scores, k)
    return Hits(scores, tf.gather(ids, places, batch_dims=1))


def _as_read(rows: tf.Tensor, search: Search) -> tf.Tensor:
    rows = tf.stop_gradient(rows)
    if search.normalize:
        return at_unit_length(rows)
    return rows if search.max_norm is None else lookups.clip(rows, search.max_norm)


def _exclusions(
    queries: tf.Tensor, query_of: tf.Tensor, columns: tf.Tensor, size: Any
) -> tf.Tensor:
    """For a block of this size, -inf where a query excludes a row, and 0 elsewhere."""
    is_inside = (columns >= 0) & (columns < size)
    batch, size = tf.shape(queries)[0], tf.cast(size, tf.int32)  # LiteRT takes no other type.
    places = tf.where(is_inside, query_of * size + tf.cast(columns, tf.int32), -1)
    marks = tf.fill(tf.shape(places), _nothing(queries))
    return tf.reshape(tf.math.unsorted_segment_sum(marks, places, batch * size), [batch, size])


def _nothing(like: tf.Tensor) -> tf.Tensor:
    return tf.constant(-math.inf, like.dtype)
