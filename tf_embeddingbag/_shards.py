"""Lookups in a table that is cut into ranges of rows. Only the batch's distinct rows travel."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _portable, _private_api
from tf_embeddingbag._backend import backend_for, needs_portable
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._checks import asserting
from tf_embeddingbag._inputs import Table, as_table
from tf_embeddingbag._library import ops
from tf_embeddingbag._pooling import Pooling


def as_shards(params: Any) -> list[Table]:
    """A table that is not sharded is one shard."""
    if isinstance(params, _private_api.ShardedVariable):
        params = params.variables
    if not (isinstance(params, (list, tuple)) and params and all(map(_is_matrix, params))):
        return [as_table(params, "params")]
    shards = [as_table(shard, "params") for shard in params]
    kinds = {(shard.dtype, shard.shape[1]) for shard in shards}
    if len(kinds) > 1 or not all(shard.shape.is_fully_defined() for shard in shards):
        found = ", ".join(f"{shard.dtype.name} {shard.shape}" for shard in shards)
        raise ValueError(f"Shards must have known shapes, one width and one type, but are {found}.")
    return shards


def pool(shards: Sequence[Table], bags: Bags, pooling: Pooling) -> tf.Tensor:
    if len(shards) == 1:
        return backend_for(shards[0]).pool(shards[0], bags, pooling)
    if needs_portable(shards[0]):  # Which rows each shard is asked for depends on the ids.
        return _portable.pool(tf.concat(shards, axis=0), bags, pooling)

    ends = list(itertools.accumulate(shard.shape[0] for shard in shards))
    ids = tf.cast(bags.ids, tf.int64)
    kept, _, checks = _portable.classify(ids, tf.constant(ends[-1], tf.int64), pooling)
    with asserting(checks):
        ids = tf.where(kept, ids, tf.constant(-1, tf.int64))
    unique = ops.unique_keys(ids, padded=True, padding_index=-1)
    owners = tf.searchsorted(tf.constant(ends, tf.int64), unique.unique_keys, side="right")
    places = tf.dynamic_partition(tf.range(tf.size(owners)), owners, len(shards))
    pieces = [
        tf.gather(shard, tf.gather(unique.unique_keys, own) - first)
        for shard, own, first in zip(shards, places, [0, *ends], strict=False)
    ]
    rows = tf.dynamic_stitch(places, pieces)
    return backend_for(rows).pool(rows, *renumbered(bags, pooling, unique.numbers))


def renumbered(bags: Bags, pooling: Pooling, numbers: tf.Tensor) -> tuple[Bags, Pooling]:
    """The same lookup in a matrix of its distinct rows, given the `numbers` of UniqueKeys."""
    return dataclasses.replace(bags, ids=numbers), dataclasses.replace(pooling, padding_index=-1)


def _is_matrix(value: Any) -> bool:
    return tf.is_tensor(value) and tf.TensorShape(value.shape).rank == 2
