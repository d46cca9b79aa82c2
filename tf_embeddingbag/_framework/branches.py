"""Branches that stay single ops.

TensorFlow turns a `tf.cond` into switches, and then visits every op of the branch not taken.
"""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.ops import cond_v2, control_flow_switch_case

_Branch = Callable[[], list[tf.Tensor]]


def either(condition: tf.Tensor, if_true: _Branch, if_false: _Branch) -> list[tf.Tensor]:
    index = tf.cast(condition, tf.int32)
    results = cond_v2.indexed_case(index, [if_false, if_true], lower_using_switch_merge=False)
    return list(tf.nest.flatten(results))


def by_device(on_cpu: _Branch, elsewhere: _Branch) -> list[tf.Tensor]:
    """TensorFlow chooses once, when it places the graph. XLA and LiteRT take `elsewhere`."""
    results = control_flow_switch_case.execute_fn_for_device({"CPU": on_cpu}, elsewhere)
    return list(tf.nest.flatten(results))
