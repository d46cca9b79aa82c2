"""What the layers that look up ids have in common."""

from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._inputs import as_any_tensor, check_id_dtype


class LookupLayer(keras.layers.Layer):
    """Takes ids in any form, and gives a vector of `output_dim` for each bag or each id."""

    output_dim: int
    combiner: str | None

    def __init__(self, **kwargs: Any) -> None:
        # Autocasting would round the weights of ids to 16 bits, in which 70000 is infinite.
        super().__init__(**{**kwargs, "autocast": False})
        _private_api.accept_python_inputs(self)
        self.supports_masking = True
        self._id_count_varies = False

    def _pools(self, pool: bool | None) -> bool:
        """Given the argument of `call`, or None if there was none."""
        return True if pool is None else pool

    def _check_dtype(self, dtype: tf.DType) -> None:
        check_id_dtype(dtype)

    def compute_output_shape(
        self, input_shape: Any, pool: bool | None = None
    ) -> tuple[int | None, ...]:
        return (*(input_shape[:-1] if self._pools(pool) else input_shape), self.output_dim)

    def compute_output_spec(
        self, indices: Any, weights: Any = None, pool: bool | None = None, **masks: Any
    ) -> keras.KerasTensor:
        """Written out, because Keras would trace `call` on a dense stand-in for ragged ids."""
        if not isinstance(indices, keras.KerasTensor):
            indices = as_any_tensor(indices, tf.int64)
        self._check_dtype(tf.as_dtype(indices.dtype))
        check_rank(tf.TensorShape(indices.shape), self._pools(pool))
        is_ragged = getattr(indices, "ragged", False)
        self._id_count_varies |= is_ragged or getattr(indices, "sparse", False)
        shape = self.compute_output_shape(tuple(indices.shape), pool)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=is_ragged and None in shape[1:])

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        """The mask ends here, with the axis that it described."""


def check_rank(shape: tf.TensorShape, pool: bool) -> None:
    if pool and shape.rank is not None and shape.rank < 2:
        raise ValueError(
            f"indices must be [batch, ..., length], but has shape {shape}: pooling it would merge "
            "the whole batch. For one id in each example, pass ids[:, None] or pool=False."
        )
