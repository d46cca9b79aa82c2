"""Turns every form of ids into the one that the kernels and the portable path take."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_embeddingbag._inputs.checks import Check, are_equal, asserting, same_shape
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import AnyTensor


class Ordering(NamedTuple):
    """Bag b holds the entries `order[row_splits[b]:row_splits[b + 1]]`."""

    row_splits: tf.Tensor
    order: tf.Tensor
    checks: tuple[Check, ...] = ()
    # A faster `tf.gather(vector, order)`, if the backend has one.
    reorder: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None


# A backend's way to order a SparseTensor, given its indices and dense_shape.
_Orderer = Callable[[tf.Tensor, tf.Tensor], Ordering]


@dataclasses.dataclass(frozen=True)
class Bags:
    """A batch of bags: the last axis of `ids`, or with `row_splits` spans of it."""

    ids: tf.Tensor
    row_splits: tf.Tensor | None = None
    weights: tf.Tensor | None = None
    checks: tuple[Check, ...] = ()
    # Gives the pooled rows the outer axes of the user's ids.
    restore: Callable[[tf.Tensor], AnyTensor] = lambda pooled: pooled


def to_bags(ids: AnyTensor, weights: AnyTensor | None, order_sparse: _Orderer) -> Bags:
    if ids.shape.rank == 0:
        raise ValueError("indices must have at least one axis to pool, but is a scalar.")
    if weights is not None and not ids.shape.is_compatible_with(weights.shape):
        raise ValueError(
            f"weights must have the shape of indices, {ids.shape}, but has shape {weights.shape}."
        )
    if isinstance(ids, tf.RaggedTensor) and isinstance(weights, tf.Tensor):
        weights = tf.RaggedTensor.from_tensor(weights, ragged_rank=ids.ragged_rank)
    if weights is not None and _form(weights) != _form(ids):
        raise TypeError(f"indices is {_form(ids)}, so weights must be too, not {_form(weights)}.")
    if isinstance(ids, tf.RaggedTensor):
        return _from_ragged(ids, weights)
    if isinstance(ids, tf.SparseTensor):
        return _from_sparse(ids, weights, order_sparse)
    return Bags(ids, weights=weights)


def from_ordering(ordering: Ordering, ids: tf.Tensor, weights: tf.Tensor | None) -> Bags:
    """Puts the vectors `ids` and `weights` into bags."""
    ids, checks = _reorder(ids, ordering, "indices")
    if weights is not None:
        weights, weight_checks = _reorder(weights, ordering, "weights")
        checks += weight_checks
    return Bags(ids, ordering.row_splits, weights, ordering.checks + checks)


def flattened(bags: Bags) -> Bags:
    """The ids of unweighted bags as a vector of int64, with its splits."""
    splits = _uniform_splits(bags.ids) if bags.row_splits is None else bags.row_splits
    return Bags(tf.cast(tf.reshape(bags.ids, [-1]), tf.int64), splits, checks=bags.checks)


def _uniform_splits(ids: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(ids, tf.int64)
    return tf.range(tf.reduce_prod(shape[:-1]) + 1) * shape[-1]


def bag_of_each(ids: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """For a vector, in int32. No shape depends on the splits, which need not be sound."""
    size = tf.size(ids)
    starts = tf.cast(row_splits[1:-1], tf.int32)
    starts = tf.where((starts >= 0) & (starts < size), starts, -1)
    # With one more, since XLA refuses to scatter into nothing.
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(starts), starts, size + 1))[:-1]


def keep_only(bags: Bags, keep: tf.Tensor) -> Bags:
    """Drops entries. `keep` has the shape of `bags.ids`."""
    row_splits, restore = bags.row_splits, bags.restore
    if row_splits is None:
        shape, row_splits = tf.shape(bags.ids, tf.int64), _uniform_splits(bags.ids)

        def restore(pooled: tf.Tensor) -> AnyTensor:
            dense = tf.reshape(pooled, tf.concat([shape[:-1], pooled.shape[1:]], axis=0))
            dense.set_shape(bags.ids.shape[:-1].concatenate(pooled.shape[1:]))
            return bags.restore(dense)

    keep = tf.reshape(keep, [-1])
    kept_before = tf.pad(tf.cumsum(tf.cast(keep, tf.int64)), [[1, 0]])
    checks = bags.checks
    if bags.weights is not None:
        checks += same_shape(bags.weights, bags.ids, "weights must have the shape of indices.")
    with asserting(checks):
        ids, weights = (
            None if entries is None else tf.gather(tf.reshape(entries, [-1]), tf.where(keep)[:, 0])
            for entries in (bags.ids, bags.weights)
        )
    return Bags(ids, tf.gather(kept_before, row_splits), weights, (), restore)


def renumbered(bags: Bags, pooling: Pooling, numbers: tf.Tensor) -> tuple[Bags, Pooling]:
    """The same lookup with other ids, among which -1 is padding."""
    return dataclasses.replace(bags, ids=numbers), dataclasses.replace(pooling, padding_index=-1)


def with_dense_gradient(tensor: tf.Tensor) -> tf.Tensor:
    """Returns the tensor, such that a `tf.gather` from it gives a dense gradient."""
    return tf.reshape(tensor, tf.shape(tensor, tf.int64))


def _form(tensor: AnyTensor) -> str:
    if isinstance(tensor, tf.RaggedTensor):
        return "ragged"
    return "sparse" if isinstance(tensor, tf.SparseTensor) else "dense"


def _from_ragged(ids: tf.RaggedTensor, weights: tf.RaggedTensor | None) -> Bags:
    checks: tuple[Check, ...] = ()
    inner_weights = None
    if weights is not None:
        inner_weights = weights.values
        if weights.ragged_rank != ids.ragged_rank:
            raise ValueError(
                f"weights must have the ragged_rank of indices, {ids.ragged_rank}, "
                f"not {weights.ragged_rank}."
            )
        if weights.row_splits is not ids.row_splits:
            message = ["weights must have the row splits of indices."]
            checks = (Check(are_equal(ids.row_splits, weights.row_splits), message),)

    if isinstance(ids.values, tf.RaggedTensor):
        inner = _from_ragged(ids.values, inner_weights)
    elif ids.values.shape.rank in (1, None):
        return Bags(ids.values, tf.cast(ids.row_splits, tf.int64), inner_weights, checks)
    else:
        inner = Bags(ids.values, weights=inner_weights)

    def restore(pooled: tf.Tensor) -> AnyTensor:
        values = inner.restore(pooled)
        if ids.uniform_row_length is None or isinstance(values, tf.RaggedTensor):
            return ids.with_values(values)
        outer = [ids.nrows(tf.int64), tf.cast(ids.uniform_row_length, tf.int64)]
        dense = tf.reshape(values, tf.concat([outer, tf.shape(values, tf.int64)[1:]], axis=0))
        return tf.ensure_shape(dense, ids.shape[:2].concatenate(values.shape[1:]))

    return dataclasses.replace(inner, checks=checks + inner.checks, restore=restore)


def _from_sparse(
    ids: tf.SparseTensor, weights: tf.SparseTensor | None, order_sparse: _Orderer
) -> Bags:
    ordering = order_sparse(ids.indices, ids.dense_shape)
    if weights is None or weights.indices is ids.indices:
        bags = from_ordering(ordering, ids.values, None if weights is None else weights.values)
    else:
        bags = from_ordering(ordering, ids.values, None)
        values, checks = _match_weights(ids, ordering, weights, order_sparse)
        bags = dataclasses.replace(bags, weights=values, checks=bags.checks + checks)

    def restore(pooled: tf.Tensor) -> tf.Tensor:
        if ids.shape.rank != 2:
            shape = tf.concat([ids.dense_shape[:-1], tf.shape(pooled, tf.int64)[1:]], axis=0)
            static_shape = ids.shape[:-1].concatenate(pooled.shape[1:])
            return tf.ensure_shape(tf.reshape(pooled, shape), static_shape)
        pooled.set_shape(ids.shape[:1].concatenate(pooled.shape[1:]))
        return pooled

    return dataclasses.replace(bags, restore=restore)


def _match_weights(
    ids: tf.SparseTensor, ordering: Ordering, weights: tf.SparseTensor, order_sparse: _Orderer
) -> tuple[tf.Tensor, tuple[Check, ...]]:
    """Pairs weights with ids by their coordinates, since each may be stored in any order."""
    message, order = "weights must have entries at the same coordinates as indices.", ordering.order
    if not ids.values.shape.is_compatible_with(weights.values.shape):
        raise ValueError(message)

    def order_separately() -> tuple[tf.Tensor, tf.Tensor]:
        own = order_sparse(weights.indices, weights.dense_shape).order
        return own, are_equal(tf.gather(ids.indices, order), tf.gather(weights.indices, own))

    matched, holds = tf.cond(
        are_equal(ids.indices, weights.indices),
        lambda: (order, tf.constant(True)),
        order_separately,
    )
    values, checks = _reorder(weights.values, ordering._replace(order=matched), "weights")
    return values, (Check(holds, [message]), *checks)


def _reorder(
    vector: tf.Tensor, ordering: Ordering, name: str
) -> tuple[tf.Tensor, tuple[Check, ...]]:
    checks = same_shape(vector, ordering.order, f"{name} must have an element for each entry.")
    with asserting(checks):  # Before the op can fail in its own words.
        if ordering.reorder is not None:
            return ordering.reorder(vector, ordering.order), checks
        if vector.dtype.is_floating:
            vector = with_dense_gradient(vector)
        return tf.gather(vector, ordering.order), checks


def positions_in(ids: tf.Tensor) -> tf.Tensor:
    """The `numbers` for a matrix that has a row for each id."""
    return tf.reshape(tf.range(tf.size(ids, tf.int64)), tf.shape(ids))
