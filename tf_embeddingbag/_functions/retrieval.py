"""Retrieval: a softmax over the rows of a table to train with, and an exact search of them."""

import dataclasses
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.requests import Search
from tf_embeddingbag._functions.loss import Loss
from tf_embeddingbag._functions.negatives import Negatives
from tf_embeddingbag._inputs.arguments import blaming, integer
from tf_embeddingbag._inputs.bags import Bags, flattened, to_bags
from tf_embeddingbag._inputs.checks import Check, are_equal, asserting, gated, same_shape
from tf_embeddingbag._inputs.ids import refuse_padded
from tf_embeddingbag._inputs.tensors import (
    as_any_tensor,
    at_unit_length,
    check_dtype,
    require_dense,
)
from tf_embeddingbag._tables.items import Items, items_of


def softmax_loss(
    queries: Any,
    targets: Any,
    table: Any,
    *,
    sampled: int | None = None,
    in_batch: bool = False,
    frequencies: Any = None,
    temperature: Any = 1.0,
    normalize: bool = False,
    seed: Any = None,
) -> tf.Tensor:
    """The cross-entropy of each query's target, under a softmax of query · row / `temperature`.

    >>> table = tf.constant([[1.0, 0.0], [0.0, 1.0]])
    >>> [round(float(loss), 3) for loss in softmax_loss([[0.0, 0.0], [2.0, 0.0]], [1, 0], table)]
    [0.693, 0.127]

    By default a target competes with all rows. With `sampled` or `in_batch` it competes with some
    negatives, each of whose scores is lowered by the log of its expected count among them. A
    negative that is the query's own target is left out.

    Args:
        queries: Floats `[..., width]`.
        targets: An id for each query, `[...]`. One that is the layer's padding has a loss of 0.
        table: As `params` in `embedding_bag`, or an `EmbeddingBag` or a `DynamicEmbedding`.
        sampled: How many negatives to draw, with replacement, for the whole batch to share.
        in_batch: Whether the batch's other targets are negatives too.
        frequencies: How often each row is a target, in any unit. Negatives are drawn in these
            proportions, and taken to be in the batch in them. By default all are equal.
        temperature: A positive number, or a scalar tensor or variable, which may be trained.
        normalize: Whether queries and rows are scaled to unit length. Zeros stay zeros.
        seed: One or two integers, which draw the same negatives at every call, or a
            `keras.random.SeedGenerator`. By default each call draws anew.

    Returns:
        `[...]` in float32, or in float64 for such a table.

    Raises:
        tf.errors.InvalidArgumentError: A target is outside the table.
    """
    loss = Loss(Negatives.of(sampled, in_batch, frequencies), temperature, normalize)
    with tf.name_scope("softmax_loss"):
        items = items_of(table)
        queries = as_queries(queries, items)
        flat = as_targets(targets, queries, items)
        return like_queries(loss.of(items, as_matrix(queries), flat, seed), queries)


def top_k(
    queries: Any, table: Any, k: int, *, exclude: Any = None, normalize: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds exactly the `k` rows with the highest query · row, for each query.

    >>> table = tf.constant([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> scores, ids = top_k([[3.0, 1.0]], table, 3, exclude=[[0]])
    >>> scores.numpy().tolist(), ids.numpy().tolist()
    ([[8.0, 1.0, -inf]], [[2, 1, -1]])

    Args:
        queries: Floats `[..., width]`.
        table: As in `softmax_loss`. A layer may be quantized, and its padding is never returned.
        k: How many rows to return.
        exclude: For each query a bag of ids to leave out, `[..., length]`: dense, ragged, sparse,
            or nested lists. An id that is not in the table has no effect.
        normalize: Whether queries and rows are scaled to unit length. Zeros stay zeros.

    Returns:
        The scores and their int64 ids or keys, each `[..., k]`: highest first, and of a tie the
        smaller id. A score of NaN or -inf is left out. Where too few rows remain, the score is
        -inf and the id is -1. Neither has a gradient.
    """
    k = integer("k", k, high=tf.int32.max)
    with tf.name_scope("top_k"):
        items = items_of(table)
        queries = as_queries(queries, items)
        flat = as_matrix(tf.stop_gradient(queries))
        flat = at_unit_length(flat) if normalize else flat
        excluded = None if exclude is None else as_bags(exclude, "exclude", queries, items)
        search = Search(flat, k, excluded, items.paddings, bool(normalize), items.max_norm)
        scores, ids = items.table.top_k(search)
        return like_queries(scores, queries, k), like_queries(ids, queries, k)


def as_queries(value: Any, items: Items) -> tf.Tensor:
    queries = require_dense(as_any_tensor(value, items.dtype), "queries")
    check_dtype(queries.dtype, "queries")
    width = items.table.width
    if queries.shape == [0] and width is not None:  # An empty list.
        queries = tf.reshape(queries, [0, width])
    check_width(queries.shape, width)
    return tf.cast(queries, items.dtype)


def check_width(shape: tf.TensorShape, width: int | None) -> None:
    if shape.rank == 0 or 0 in (width, shape[-1]) or not shape[-1:].is_compatible_with([width]):
        raise ValueError(
            f"queries must be [..., width] with the table's width, {width}, which cannot be 0. "
            f"They have shape {shape}."
        )


def as_targets(value: Any, queries: tf.Tensor, items: Items) -> tf.Tensor:
    """One for each query, as a vector of int64."""
    with blaming("targets"):
        targets = tf.cast(require_dense(items.table.as_ids(value), "targets"), tf.int64)
    text = "targets must have an id for each query."
    with asserting(checks := same_shape(targets, queries[..., 0], text)):
        return tf.reshape(gated(targets, checks), [-1])


def as_bags(value: Any, name: str, queries: tf.Tensor, items: Items) -> Bags:
    """One for each query, as a vector of int64 with its splits."""
    with blaming(name):
        refuse_padded(value, 0 if 0 in items.paddings else None)
        ids = items.table.as_ids(value)
        if ids.shape == [0] and queries.shape[0] == 0:  # An empty list.
            ids = tf.reshape(ids, [0, 0])
        if not ids.shape[:-1].is_compatible_with(queries.shape[:-1]) or ids.shape.rank == 0:
            raise ValueError(
                f"Expected a bag for each query, {queries.shape[:-1].concatenate([None])}, but "
                f"found shape {ids.shape}."
            )
        bags = flattened(to_bags(ids, None, items.table.backend.order_sparse))
    outer, count = tf.shape(queries, tf.int64)[:-1], tf.size(bags.row_splits, tf.int64) - 1
    fits = tf.equal(tf.reduce_prod(outer), count)
    if queries.shape.rank != 2 or ids.shape.rank != 2:  # The number alone does not tell.
        shape = ids.bounding_shape() if isinstance(ids, tf.RaggedTensor) else tf.shape(ids)
        fits &= are_equal(outer, shape[:-1]) | tf.equal(count, 0)
    text = f"{name} must have a bag for each query. The shape of those, and the number of bags:"
    return dataclasses.replace(bags, checks=(*bags.checks, Check(fits, [text, outer, count])))


def as_matrix(queries: tf.Tensor) -> tf.Tensor:
    if queries.shape.rank == 2:
        return queries
    return tf.reshape(queries, [-1, queries.shape[-1] or tf.shape(queries)[-1]])


def like_queries(results: tf.Tensor, queries: tf.Tensor, *more: int) -> tf.Tensor:
    """Gives them the outer axes of the queries."""
    if queries.shape.rank != 2:
        shape = tf.concat([tf.shape(queries)[:-1], tf.constant(more, tf.int32)], axis=0)
        results = tf.reshape(results, shape)
    results.set_shape(queries.shape[:-1].concatenate(more))
    return results
