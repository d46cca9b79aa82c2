"""Puts sparse and ragged ids into bags by the rules of `tf.nn`, quirks included."""

import dataclasses
import functools
from typing import Any, TypeAlias

import tensorflow as tf

from tf_embeddingbag import _native
from tf_embeddingbag._arguments import choice
from tf_embeddingbag._backend import Backend
from tf_embeddingbag._bags import Bags, from_ordering, keep_only, to_bags
from tf_embeddingbag._inputs import Typed, as_weights, map_values
from tf_embeddingbag._library import ops
from tf_embeddingbag._pooling import Pooling

SparseIds: TypeAlias = tf.SparseTensor | tf.RaggedTensor

tf.no_gradient("SortedRowSplits")


def pooling_of(combiner: str | None, max_norm: Any) -> Pooling:
    combiner = choice(
        "combiner", "mean" if combiner is None else combiner, ("mean", "sqrtn", "sum")
    )
    if tf.is_tensor(max_norm) and (known := tf.get_static_value(max_norm)) is not None:
        max_norm = float(known)
    return Pooling.of(combiner, max_norm=max_norm)


def flat_weights(ids: Any, weights: Any, table: Typed) -> tf.Tensor | None:
    """Checks the forms. Weights pair with ids by their order, not by their coordinates."""
    if not isinstance(ids, SparseIds):
        raise TypeError(f"The ids must be a SparseTensor or a RaggedTensor, not {type(ids)}.")
    if weights is None:
        return None
    if not isinstance(weights, SparseIds):
        raise TypeError(f"The weights must be None, sparse or ragged, not {type(weights)}.")
    return as_weights(getattr(weights, "flat_values", weights.values), table)


def by_first_axis(ids: SparseIds, weights: tf.Tensor | None, backend: Backend) -> Bags:
    """The last bag is the last that has an id."""
    if isinstance(ids, tf.SparseTensor):
        if backend is _native:
            return Bags(ids.values, ops.sorted_row_splits(ids.indices), weights)
        return from_ordering(backend.order_segments(ids.indices[:, 0], None), ids.values, weights)
    ids = ids.merge_dims(1, -1)
    splits = tf.cast(ids.row_splits, tf.int64)
    used = tf.math.count_nonzero(splits < splits[-1])
    return Bags(
        ids.values, splits[: used + 1], None if weights is None else tf.reshape(weights, [-1])
    )


def by_last_axis(
    ids: SparseIds,
    weights: tf.Tensor | None,
    backend: Backend,
    pooling: Pooling,
    default_id: tf.Tensor | None,
    prunes_ids: bool,
) -> tuple[Bags, Pooling]:
    """The safe lookup's bags: no negative ids if it `prunes_ids`, and but for "sum" no weights
    up to 0."""
    bags = to_bags(ids, None if weights is None else map_values(lambda _: weights, ids), backend)
    conditions = [bags.ids >= 0] if prunes_ids else []
    if bags.weights is not None and pooling.combiner != "sum":
        conditions.append(bags.weights > 0)
    keep = functools.reduce(tf.logical_and, conditions, tf.ones_like(bags.ids, tf.bool))
    if default_id is not None:
        return _fill_empty(keep_only(bags, keep), default_id), pooling
    if prunes_ids:  # Then -1 is free to be padding, which is cheaper than dropping entries.
        padded = tf.where(keep, bags.ids, tf.constant(-1, bags.ids.dtype))
        return dataclasses.replace(bags, ids=padded), dataclasses.replace(pooling, padding_index=-1)
    return keep_only(bags, keep) if conditions else bags, pooling


def _fill_empty(bags: Bags, default_id: tf.Tensor) -> Bags:
    """Puts the id into each empty bag, with a weight of 1."""
    splits: tf.Tensor = bags.row_splits
    gaps = tf.cast(tf.equal(splits[1:], splits[:-1]), tf.int64)

    def fill(entries: tf.Tensor, filler: Any) -> tf.RaggedTensor:
        fillers = tf.fill([tf.reduce_sum(gaps)], tf.cast(filler, entries.dtype))
        halves = [
            tf.RaggedTensor.from_row_splits(entries, splits, validate=False),
            tf.RaggedTensor.from_row_lengths(fillers, gaps, validate=False),
        ]
        return tf.concat(halves, axis=1)

    ids = fill(bags.ids, default_id)
    weights = None if bags.weights is None else fill(bags.weights, 1).values
    return dataclasses.replace(bags, ids=ids.values, row_splits=ids.row_splits, weights=weights)
