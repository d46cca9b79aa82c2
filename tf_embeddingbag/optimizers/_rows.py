"""Some rows of a variable, in its place in an optimizer's own `update_step`."""

import operator
from typing import Any

import tensorflow as tf


class Rows:
    """Reads as a tensor. Assigning only replaces that, so it works in any graph and under XLA."""

    def __init__(self, value: tf.Tensor, name: str) -> None:
        self.tensor, self.dtype, self.shape = value, value.dtype, value.shape
        self.name = self.path = name

    @property
    def value(self) -> "Rows":
        """That of a Keras variable is a variable too, and sees later assignments."""
        return self

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self.tensor, dtype)

    def assign(self, value: Any) -> None:
        self.tensor = tf.convert_to_tensor(value, self.dtype)

    def assign_add(self, value: Any) -> None:
        self.assign(self.tensor + value)

    def assign_sub(self, value: Any) -> None:
        self.assign(self.tensor - value)


def _pass_to_the_tensor(name: str) -> None:
    function = getattr(operator, name)
    setattr(Rows, f"__{name}__", lambda rows, *other: function(rows.tensor, *other))
    setattr(Rows, f"__r{name}__", lambda rows, other: function(other, rows.tensor))


for _name in ("add", "sub", "mul", "truediv", "pow", "neg", "abs", "lt", "le", "gt", "ge"):
    _pass_to_the_tensor(_name)
