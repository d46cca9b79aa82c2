"""Retrieval: a softmax over the rows of a table to train with, and an exact search of them."""

import dataclasses
import math
import numbers
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._backends.choice import choose_backend
from tf_embeddingbag._backends.portable.lookups import only
from tf_embeddingbag._backends.requests import Search, Softmax
from tf_embeddingbag._functions.negatives import Negatives, Rivals
from tf_embeddingbag._inputs.arguments import blaming, integer
from tf_embeddingbag._inputs.bags import Bags, flattened, to_bags
from tf_embeddingbag._inputs.checks import Check, asserting, gated, same_shape
from tf_embeddingbag._inputs.ids import refuse_padded
from tf_embeddingbag._inputs.tensors import (
    as_any_tensor,
    as_floats,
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
    negatives = Negatives.of(sampled, in_batch, frequencies)
    with tf.name_scope("softmax_loss"):
        items = items_of(table)
        queries, targets = as_queries(queries, items), as_targets(targets, items)
        with asserting(checks := one_for_each_query(targets, queries)):
            flat = tf.reshape(gated(targets, checks), [-1])
        scaled = scaled_queries(as_matrix(queries), temperature, normalize)
        losses = losses_of(items, scaled, flat, None, negatives, normalize, seed)
        return like_queries(losses, queries)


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


def losses_of(
    items: Items,
    queries: tf.Tensor,
    targets: tf.Tensor,
    shown: tf.Tensor | None,
    negatives: Negatives,
    normalize: bool,
    seed: Any,
) -> tf.Tensor:
    """For a matrix of queries that have been scaled. Targets that are not `shown` are padding."""
    kept = items.are_items(targets) if shown is None else items.are_items(targets) & shown
    has_padding = shown is not None or items.paddings or items.out_of_range == "skip"
    targets = items.checked(targets, kept)
    own = items.rows(targets, kept if has_padding else None)
    rivals, biases = negatives.choose(items, Rivals(own, targets, kept), seed)
    own, rows = (at_unit_length(each) if normalize else each for each in (own, rivals.rows))
    queries = only(kept[:, None], queries) if has_padding else queries
    softmax = Softmax(queries, targets, rows, rivals.ids, biases)
    # -log(e^own / (e^own + e^others)), which keeps the digits of a small loss.
    others = choose_backend(queries.device).log_sum_exp(softmax)
    return only(kept, tf.math.softplus(others - tf.reduce_sum(queries * own, axis=1)))


def scaled_queries(queries: tf.Tensor, temperature: Any, normalize: bool) -> tf.Tensor:
    queries = at_unit_length(queries) if normalize else queries
    if not (tf.is_tensor(temperature) or isinstance(temperature, keras.Variable)):
        return queries / check_temperature(temperature)
    temperature = as_floats(temperature, queries.dtype)
    if temperature.shape.rank not in (0, None):
        raise ValueError(f"temperature must be a scalar, but has shape {temperature.shape}.")
    with asserting(checks := [Check(temperature > 0, ["temperature must be positive."])]):
        return queries / gated(temperature, checks)


def check_temperature(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < value < math.inf:
        raise ValueError(f"temperature must be a positive number, not {value!r}.")
    return float(value)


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


def as_targets(value: Any, items: Items) -> tf.Tensor:
    with blaming("targets"):
        return tf.cast(require_dense(items.table.as_ids(value), "targets"), tf.int64)


def one_for_each_query(targets: tf.Tensor, queries: tf.Tensor) -> tuple[Check, ...]:
    return same_shape(targets, queries[..., 0], "targets must have an id for each query.")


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
    sizes = [tf.shape(as_matrix(queries))[0], tf.size(bags.row_splits) - 1]
    text = f"{name} must have a bag for each query. The queries, and the bags:"
    return dataclasses.replace(bags, checks=(*bags.checks, Check(tf.equal(*sizes), [text, *sizes])))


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
