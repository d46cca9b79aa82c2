"""Dynamic loss scaling that keeps gradients sparse."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import keras_optimizers
from tf_embeddingbag._framework.slices import values_of
from tf_embeddingbag.optimizers._pairs import join_pairs


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class LossScaleOptimizer(keras_optimizers.LossScaling):
    """`keras.optimizers.LossScaleOptimizer`, with the same arguments, for sparse gradients.

    It looks at every value of a sparse gradient and at no other row, and skips the step on all
    replicas if any of them overflowed. Keras's own, around one of our optimizers, becomes this.
    """

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        super().apply(*join_pairs(grads, trainable_variables))  # Unscaling would hide a repeat.

    def check_finite(self, grads: Sequence[Any]) -> tf.Tensor:
        finite = [tf.reduce_all(tf.math.is_finite(values_of(g))) for g in grads if g is not None]
        overflows = tf.cast(~tf.reduce_all(finite), tf.float32)
        if context := tf.distribute.get_replica_context():
            overflows = context.all_reduce(tf.distribute.ReduceOp.SUM, overflows)
        return tf.equal(overflows, 0)
