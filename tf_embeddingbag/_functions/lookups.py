"""Lookups in one table: by bags, and by segment ids."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._backends.choice import choose_backend
from tf_embeddingbag._backends.compiled import shortcut
from tf_embeddingbag._backends.requests import Request
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag._inputs.ids import as_ids
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import AnyTensor, as_table, as_weights, autocast_like
from tf_embeddingbag._tables.kinds import table_of


def embedding_bag(
    indices: Any,
    params: Any,
    weights: Any = None,
    combiner: str = "sum",
    name: str | None = None,
    *,
    padding_index: Any = None,
    max_norm: float | None = None,
    out_of_range: str = "error",
) -> tf.Tensor | tf.RaggedTensor:
    """Looks up bags of ids in a table, and pools each bag into one row.

    >>> table = tf.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    >>> embedding_bag([[0, 2], [], [1]], table, combiner="mean").numpy().tolist()
    [[3.0, 4.0], [0.0, 0.0], [3.0, 4.0]]

    Args:
        indices: Integer ids `[..., length]`: dense, ragged, sparse, or nested lists. The last axis
            is pooled.
        params: The table `[rows, width]`, of float16, bfloat16, float32 or float64. A variable's
            gradient is `tf.IndexedSlices`; a tensor's is dense. It may also be a `DynamicTable`,
            or shards that each hold a range of rows: a list, or a `ShardedVariable`.
        weights: A factor for each id, with the shape and form of `indices`.
        combiner: `"sum"`, `"mean"` (divides by the sum of the weights), `"sqrtn"` (by the root of
            the sum of their squares) or `"max"`. An empty bag or a zero divisor gives zeros.
        name: A name scope for the ops.
        padding_index: An id that counts nowhere and gets no gradient. It need not be a row, and
            with string keys it is a string.
        max_norm: Rows longer than this are scaled down as they are read.
        out_of_range: For an id outside the table, `"error"` or `"skip"` (treat it as padding).

    Returns:
        `[..., width]` in the type of `params`; ragged if an outer axis of `indices` is.

    Raises:
        tf.errors.InvalidArgumentError: An id is outside the table.
    """
    if max_norm is None and out_of_range == "error":
        pooled = shortcut.try_to_pool(indices, params, weights, combiner, padding_index)
        if pooled is not None:
            return pooled
    with tf.name_scope(name or "embedding_bag"):
        options = {
            "padding_index": padding_index,
            "max_norm": max_norm,
            "out_of_range": out_of_range,
        }
        return table_of(params).lookup(indices, weights, combiner=combiner, **options).run()


def sparse_segment_combine(
    data: Any,
    indices: Any,
    segment_ids: Any,
    weights: Any = None,
    combiner: str = "sum",
    num_segments: int | tf.Tensor | None = None,
) -> tf.Tensor:
    """Pools the rows `data[indices[i]]` into the segments `segment_ids[i]`.

    It is `tf.sparse.segment_sum` with weights, four combiners, and segment ids in any order.

    >>> data = tf.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    >>> sparse_segment_combine(data, [0, 1, 2], [1, 0, 1]).numpy().tolist()
    [[3.0, 4.0], [6.0, 8.0]]

    Args:
        data: A tensor or variable `[rows, ...]`, as `params` in `embedding_bag`.
        indices: Integer rows of `data`, `[entries]`.
        segment_ids: Integer segments, `[entries]`.
        weights: A factor for each entry, `[entries]`.
        combiner: As in `embedding_bag`.
        num_segments: By default, the largest segment id plus one.

    Returns:
        `[num_segments, ...]` in the type of `data`, with zeros for an empty segment.
    """
    pooling = Pooling.of(combiner)
    with tf.name_scope("sparse_segment_combine"):
        table = as_table(data, "data")
        if table.shape.rank == 0:
            raise ValueError("data must have at least one axis, but is a scalar.")
        indices = _vector(as_ids(indices), "indices")
        segment_ids = _vector(as_ids(segment_ids, "segment_ids"), "segment_ids")
        if weights is not None:
            weights = _vector(as_weights(weights, table.dtype), "weights")
        count = None if num_segments is None else _segment_count(num_segments)

        if isinstance(table, tf.Variable):
            marks.mark(table)
        request = Request(table, Bags(indices, weights=weights), pooling)
        pooled = choose_backend(table.device).pool_segments(request, segment_ids, count)
        return autocast_like(pooled, data)


def _vector(tensor: AnyTensor, name: str) -> tf.Tensor:
    if not isinstance(tensor, tf.Tensor) or tensor.shape.rank not in (1, None):
        raise ValueError(
            f"{name} must be a dense vector, not a {type(tensor).__name__} of shape {tensor.shape}."
        )
    return tensor


def _segment_count(num_segments: int | tf.Tensor) -> tf.Tensor:
    count = tf.cast(as_ids(num_segments, "num_segments"), tf.int64)
    known = tf.get_static_value(count)
    if count.shape.rank not in (0, None) or (known is not None and known < 0):
        raise ValueError(f"num_segments must be a scalar, at least 0, not {num_segments}.")
    if known is not None:
        return tf.constant(known)
    # The ops would take -1 as a request to infer it.
    with asserting([Check(count >= 0, ["num_segments must be at least 0:", count])]):
        return tf.identity(count)
