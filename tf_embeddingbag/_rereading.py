"""The gradient of the weights, and any under `max_norm`, reads the table a second time.

Eagerly, such a lookup pools a copy of its rows, which no update can change. A graph cannot know
that a gradient will follow, so there the gradient refuses rows that have changed.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_embeddingbag import _distribute, _private_api
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._checks import Check
from tf_embeddingbag._pooling import Pooling

_MESSAGE = (
    "The table was updated between a lookup and its gradient, which needs the rows as they were "
    "because it is for the weights or under max_norm. Take all gradients before the update."
)
_BITS = {2: tf.int16, 4: tf.int32, 8: tf.int64}


def needs_a_copy(bags: Bags, pooling: Pooling) -> bool:
    if not (tf.executing_eagerly() and _private_api.is_recording()):
        return False
    return pooling.max_norm is not None or _private_api.is_watched(bags.weights)


def clips(max_norm: tf.Tensor) -> bool:
    """For the input of a lookup op."""
    return bool(tf.get_static_value(max_norm) != math.inf)


def checks(
    table: tf.Tensor, pooled: tf.Tensor, pool_again: Callable[[], tf.Tensor]
) -> tuple[Check, ...]:
    """That the rows behind the handle `table` are still those that gave `pooled`."""
    # In a TF 1 graph and on parameter servers, the order of reads and updates is the user's.
    if table.dtype != tf.resource or not _is_in_program_order():
        return ()
    if tf.is_symbolic_tensor(pooled) and pooled.graph is tf.compat.v1.get_default_graph():
        if any(op.type != "DynamicTableCount" for op in _private_api.writers(table, pooled.op)):
            raise RuntimeError(_MESSAGE)
        return ()
    # The lookup was in another function. The same rows give the same bits.
    now, then = (tf.bitcast(each, _BITS[each.dtype.size]) for each in (pool_again(), pooled))
    return (Check(tf.reduce_all(tf.equal(now, then)), [_MESSAGE]),)


def _is_in_program_order() -> bool:
    is_eager_program = tf.compat.v1.executing_eagerly_outside_functions()
    return is_eager_program and not _distribute.parameter_servers()
