"""Branches that cost a request next to nothing.

TensorFlow turns a `tf.cond` into switches, and visits every op of the branch that is not taken. It
leaves a `Case` one op if asked, but then runs its branch as a call, which takes as long as fifty ops.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import cond_v2

Branch = Callable[[], list[tf.Tensor]]


def _case(index: tf.Tensor, branches: Sequence[Branch]) -> list[tf.Tensor]:
    """An index past the end means the last."""
    results = cond_v2.indexed_case(index, list(branches), lower_using_switch_merge=False)
    return list(tf.nest.flatten(results))


def rarely(condition: tf.Tensor, rare: Branch, usual: Branch) -> list[tf.Tensor]:
    def as_one_op() -> list[tf.Tensor]:
        return _case(tf.cast(condition, tf.int32), [rare])

    return list(tf.nest.flatten(tf.cond(condition, as_one_op, usual)))


def by_device(usual: Branch, elsewhere: Branch, unless: tuple[Any, Branch] | None = None) -> Any:
    """`usual` is for TensorFlow on a CPU, as is the branch that comes with a condition `unless`.

    LiteRT's converter and XLA see no more than `elsewhere`.
    """
    is_rare, others = _is_elsewhere(), [elsewhere]
    if unless is not None:
        condition, otherwise = unless
        is_rare = tf.cond(is_rare, lambda: tf.constant(True), lambda: condition)
        others.insert(0, otherwise)
    return tf.nest.flatten(tf.cond(is_rare, lambda: _case(_device_index(), others), usual))


def _device_index() -> tf.Tensor:
    """Each of those makes a constant of it, but only for a `Case`."""
    return tf.raw_ops.DeviceIndex(device_names=["CPU"])


def _is_elsewhere() -> tf.Tensor:
    graph = tf.compat.v1.get_default_graph()
    if not hasattr(graph, "_is_elsewhere"):
        answers: list[Branch] = [lambda: [tf.constant(False)], lambda: [tf.constant(True)]]
        with tf.control_dependencies(None):
            (graph._is_elsewhere,) = _case(_device_index(), answers)
    return graph._is_elsewhere
