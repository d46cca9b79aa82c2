"""What a lookup in a TF 1 graph gives to an optimizer."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _private_api


class TrainableWrapper(_private_api.ResourceVariable):
    """A variable without rows. Its gradient is `tf.IndexedSlices` with keys for indices.

    Attributes:
        params: The `Variable` that it stands for.
        ids: The keys that were looked up.
    """

    def __init__(self, params: Any, ids: tf.Tensor) -> None:
        names = tf.compat.v1.GraphKeys
        with tf.device(None):  # Not on a parameter server.
            super().__init__(
                lambda: tf.zeros([0, params.dim], params.value_dtype),
                trainable=params.trainable,
                collections=[names.LOCAL_VARIABLES],
                name="TrainableWrapper",
            )
        self.params, self.ids = params, ids

    def as_anchor(self) -> tf.Tensor:
        """Its value, whether or not a session has initialized local variables."""
        return tf.convert_to_tensor(self.assign(tf.zeros(self.shape, self.dtype)))

    @property
    def constraint(self) -> None:
        """An optimizer that is not wrapped asks this before it makes its update."""
        if _private_api.is_within(tf.compat.v1.train.Optimizer.apply_gradients):
            raise TypeError(
                f"To train the dynamic table {self.params.name}, wrap the optimizer in "
                "DynamicEmbeddingOptimizer."
            )
