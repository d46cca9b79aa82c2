"""The gradients of the kernels that XLA calls.

A kernel gives the table's gradient if that does not depend on the rows. All else is left to stock
ops, on rows that are gathered beside the lookup. XLA drops whatever goes unused.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._backends.portable import lookups
from tf_embeddingbag._backends.requests import Request
from tf_embeddingbag._backends.uses import Use, can_fuse, remember
from tf_embeddingbag._backends.xla import kernels
from tf_embeddingbag._framework import tf_variables, xla_calls, xla_graphs
from tf_embeddingbag._framework.slices import with_distinct_rows
from tf_embeddingbag._inputs.bags import Bags, renumbered
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import Matrix, shape_of


def gather_trained(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    marks.mark(table, marks.UNDER_XLA)
    return tf.gather(table, ids)  # XLA reads row 0 for -1, and writes none.


def readers_of(table: tf.Variable) -> list[tf.Tensor]:
    """What has been made of its rows in this graph. An update that overtook one would copy it."""
    found: list[tf.Tensor] = vars(tf.convert_to_tensor(table.handle)).setdefault("_readers", [])
    return found


def with_gradient(request: Request, pooled: tf.Tensor) -> tf.Tensor:
    """`pooled` is the kernel's answer to the request."""
    table, bags = request.rows, request.bags
    pooling = dataclasses.replace(request.pooling, out_of_range="skip")  # The kernel has raised.
    rows, weights = _gathered(table, bags, pooling), _weights_of(bags)
    handle = tf.convert_to_tensor(table.handle) if isinstance(table, tf.Variable) else None
    readers = [] if handle is None else readers_of(table)

    def differentiate(upstream: Any) -> list[Any]:
        upstream, of_rows, of_weights = tf.convert_to_tensor(upstream), None, []
        by_kernel = pooling.is_linear and xla_calls.is_possible()
        if weights or not by_kernel:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources := [rows, *weights])
                again = lookups.pool_read(table, lambda *_: rows, bags, pooling)
            of_rows, *of_weights = tape.gradient(again, sources, upstream)
            readers.extend(of_weights)
        if not by_kernel:
            return [None, None, of_rows, *of_weights]
        return [None, _of_table(table, Use(handle, bags, pooling, upstream)), None, *of_weights]

    inputs = [table if handle is None else xla_graphs.stand_in(table), rows, *weights]
    readers.append(result := _standing_for(pooled, inputs, differentiate))
    return result


def _weights_of(bags: Bags) -> list[tf.Tensor]:
    return [] if bags.weights is None else [bags.weights]


def _standing_for(result: tf.Tensor, inputs: list[tf.Tensor], gradient: Callable[..., Any]) -> Any:
    """The result, whose `gradient` gives None for itself and then those of the inputs."""
    return tf.custom_gradient(lambda own, *_: (tf.identity(own), gradient))(result, *inputs)


def _gathered(table: Matrix, bags: Bags, pooling: Pooling) -> tf.Tensor:
    """The rows that the portable lookup reads."""
    found = []

    def read(ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        found.append(lookups.gather(gather_trained, table, ids, kept))
        return found[0]

    lookups.pool_read(table, read, bags, pooling)
    return found[0]


def _of_table(table: Matrix, use: Use) -> Any:
    """Sparse if the use has a handle."""
    handle, bags, pooling, upstream = use[:4]
    values, *rows = kernels.gradient(
        table.shape, bags, pooling, upstream, sparse=handle is not None
    )

    def differentiate(seed: Any) -> list[Any]:
        """`seed` times this gradient is `upstream` times the same lookup in `seed`."""
        lookup = _among(rows[0], shape_of(table)[0], bags, pooling) if rows else (bags, pooling)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights := _weights_of(bags))
            pooled = lookups.pool(tf.convert_to_tensor(seed), *lookup, gather_trained)
        return [None, pooled, *(tape.gradient(pooled, weights, upstream) if weights else [])]

    values = _standing_for(values, [upstream, *_weights_of(bags)], differentiate)
    if not rows:
        return values
    slices = with_distinct_rows(values, rows[0], tf_variables.variable_shape(handle))
    return remember(slices, [use]) if can_fuse(pooling, table.dtype) else slices


def _among(rows: tf.Tensor, count: tf.Tensor, bags: Bags, pooling: Pooling) -> tuple[Bags, Pooling]:
    """The same lookup in a matrix that has only these of the table's `count` rows."""
    ids = tf.cast(bags.ids, tf.int64)
    kept, _, _ = pooling.classify(ids, count)
    places = tf.reshape(tf.searchsorted(rows, tf.reshape(ids, [-1])), tf.shape(ids))
    places = tf.minimum(places, tf.size(rows) - 1)  # For the ids of a bag with a zero divisor.
    return renumbered(bags, pooling, tf.where(kept, places, -1))
