"""Lookups in a table that is cut into ranges of rows. Only the batch's distinct rows travel."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _portable, _private_api
from tf_embeddingbag._backend import backend_for, needs_portable
from tf_embeddingbag._bags import Bags, renumbered
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import Table, as_table
from tf_embeddingbag._library import ops
from tf_embeddingbag._pooling import Pooling


def as_shards(params: Any) -> list[Table]:
    """A table that is not sharded is one shard."""
    is_list = isinstance(params, (list, tuple))
    if is_list and not (params and all(map(_is_matrix, params))):  # Of rows.
        return [as_table(params, "params")]
    return from_list(params)


def from_list(params: Any) -> list[Table]:
    """As in `tf.nn`, any list is one of shards."""
    if isinstance(params, _private_api.ShardedVariable):
        params = params.variables
    if not isinstance(params, (list, tuple, _private_api.PartitionedVariable)):
        return [as_table(params, "params")]
    shards = [as_table(shard, "params") for shard in params]
    kinds = {(shard.dtype, shard.shape[1:]) for shard in shards}
    if len(shards) != 1 and (
        len(kinds) != 1 or not all(s.shape.is_fully_defined() for s in shards)
    ):
        found = ", ".join(f"{shard.dtype.name} {shard.shape}" for shard in shards) or "none"
        raise ValueError(f"Shards must have known shapes, one width and one type, but are {found}.")
    return shards


def even_sizes(rows: int, shards: int) -> list[int]:
    return [rows // shards + (shard < rows % shards) for shard in range(shards)]


def pool(shards: Sequence[Table], bags: Bags, pooling: Pooling) -> tf.Tensor:
    ends = list(itertools.accumulate(shard.shape[0] for shard in shards))
    ids = tf.cast(bags.ids, tf.int64)
    kept, bad, checks = _portable.classify(ids, tf.constant(ends[-1], tf.int64), pooling)
    with asserting(checks):
        ids = tf.where(kept, ids, tf.constant(-1, tf.int64))
    if needs_portable(shards[0]):
        # With static shapes, every shard is asked for every id. One that lacks it answers zeros.
        each = Pooling(out_of_range="skip")
        rows = tf.add_n(
            [
                _portable.pool(shard, Bags(tf.reshape(ids - first, [-1, 1])), each)
                for shard, first in zip(shards, [0, *ends], strict=False)
            ]
        )
        numbers = tf.where(bad, tf.size(ids), positions_or_padding(kept))
        return _portable.pool(rows, *renumbered(bags, pooling, numbers))

    unique = ops.unique_keys(ids, padded=True, padding_index=-1)
    owners = tf.searchsorted(tf.constant(ends, tf.int64), unique.unique_keys, side="right")
    places = tf.dynamic_partition(tf.range(tf.size(owners)), owners, len(shards))
    pieces = [
        tf.gather(shard, tf.gather(unique.unique_keys, own) - first)
        for shard, own, first in zip(shards, places, [0, *ends], strict=False)
    ]
    rows = tf.dynamic_stitch(places, pieces)
    return backend_for(rows).pool(rows, *renumbered(bags, pooling, unique.numbers))


def positions_or_padding(kept: tf.Tensor) -> tf.Tensor:
    """The `numbers` for a matrix that has a row for each position."""
    return tf.where(kept, tf.reshape(tf.range(tf.size(kept)), tf.shape(kept)), -1)


def _is_matrix(value: Any) -> bool:
    return bool(tf.is_tensor(value) and tf.TensorShape(value.shape).rank == 2)
