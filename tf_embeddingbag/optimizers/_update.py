"""One sparse update of one variable, as the kernels and the portable path both take it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._inputs import accumulator_dtype


class Rule(NamedTuple):
    """kernels/core/rules.h names the rules, and lists the slots and settings of each."""

    name: str
    slots: Sequence[Any] = ()
    settings: Sequence[Any] = ()
    # Where slots do not start at zero. A dynamic table makes its own, as keys arrive.
    initial_slots: Sequence[float] | None = None


@dataclasses.dataclass(frozen=True)
class Update:
    rule: str
    table: tf.Variable
    slots: list[tf.Variable]
    settings: tf.Tensor
    learning_rate: tf.Tensor
    weight_decay: tf.Tensor
    earlier_steps: tf.Tensor
    seed: int

    def step_arguments(self) -> dict[str, Any]:
        """Those that all the update ops take."""
        names = ("learning_rate", "earlier_steps", "weight_decay", "settings", "rule", "seed")
        return {"T": self.table.dtype, **{name: getattr(self, name) for name in names}}


def as_float64(value: Any) -> tf.Tensor:
    """Converts a number or a list, without passing Python's floats through float32."""
    if isinstance(value, list) and any(tf.is_tensor(element) for element in value):
        return tf.stack([as_float64(element) for element in value])
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)


def values_of(gradient: Any) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        gradient = gradient.values
    return tf.convert_to_tensor(gradient)


def with_values(gradient: Any, values: tf.Tensor) -> Any:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return values


def widen(gradient: Any) -> Any:
    """Casts a 16-bit gradient to float32, in which it can be unscaled, merged and squared."""
    if gradient is None or getattr(gradient, "dtype", None) not in (tf.float16, tf.bfloat16):
        return gradient
    values = values_of(gradient)
    return with_values(gradient, tf.cast(values, accumulator_dtype(values.dtype)))
