"""Branches that cost a request next to nothing.

TensorFlow turns a branching op into switches, and visits every op of the branches that are not
taken. It can leave it one op, but then makes a call, which takes as long as fifty ops. So the usual
branch is laid open, and the others are one op within a branch.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.python.ops import cond_v2

Branch = Callable[[], list[tf.Tensor]]


def _case(index: tf.Tensor, branches: Sequence[Branch], is_one_op: bool = False) -> list[tf.Tensor]:
    """An index past the end means the last. Unlike with `tf.cond`, XLA compiles only that one."""
    results = cond_v2.indexed_case(index, list(branches), lower_using_switch_merge=not is_one_op)
    return list(tf.nest.flatten(results))


def rarely(condition: tf.Tensor, rare: Branch, usual: Branch) -> list[tf.Tensor]:
    index = tf.cast(condition, tf.int32)
    return _case(index, [usual, lambda: _case(index, [rare], is_one_op=True)])


def by_device(
    usual: Branch, elsewhere: Branch, unless: tuple[tf.Tensor, Branch] | None = None
) -> list[tf.Tensor]:
    """`usual` is for TensorFlow on a CPU, as is the branch that comes with a condition `unless`.

    LiteRT's converter and XLA see no more than `elsewhere`.
    """
    if unless is None:
        is_unusual, others = _device_index(), [elsewhere]
    else:
        flag, others = tf.cast(unless[0], tf.int32), [unless[1], elsewhere]
        (is_unusual,) = _case(_device_index(), [lambda: [flag], lambda: [tf.constant(1)]])
    return _case(is_unusual, [usual, lambda: _case(_device_index(), others, is_one_op=True)])


def _device_index() -> tf.Tensor:
    """0 or 1. The converter makes a constant of it only if a `Case` takes it."""
    return tf.raw_ops.DeviceIndex(device_names=["CPU"])
