"""Finds the kind of table that a user's `params`, or an optimizer's weight, is."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._framework import tf_variables
from tf_embeddingbag._framework.tf_variables import carrier_or_same
from tf_embeddingbag._inputs.tensors import Matrix, as_table
from tf_embeddingbag._tables.fixed import FixedTable
from tf_embeddingbag._tables.sharded import ShardedTable
from tf_embeddingbag._tables.table import Table, TableOwner, is_read_only


def table_of(params: Any, lists_are_shards: bool = False) -> Table:
    """For a lookup. Unless `lists_are_shards`, a list of anything but matrices is one of rows."""
    if isinstance(params, TableOwner):
        return params._table()
    if isinstance(params, Table):
        return params
    parts = tf_variables.shards_of(params)
    is_rows = isinstance(params, (list, tuple)) and not (params and all(map(_is_matrix, params)))
    if parts is None or (is_rows and not lists_are_shards):
        parts = [params]
    shards = [_for_reading(part) for part in parts]
    return FixedTable(shards[0], params) if len(shards) == 1 else ShardedTable(shards)


def table_to_train(weight: Any) -> Table:
    if isinstance(owner := carrier_or_same(weight), TableOwner):
        return owner._table()
    return FixedTable(as_table(weight, "A variable with a sparse gradient"))


def _for_reading(params: Any) -> Matrix:
    if isinstance(rows := as_table(params, "params"), tf.Variable):
        marks.mark(rows)
    return tf.stop_gradient(rows) if is_read_only.get() else rows


def _is_matrix(value: Any) -> bool:
    return bool(tf.is_tensor(value) and tf.TensorShape(value.shape).rank == 2)
