"""How a variable's values lie in the rows of a table, which are always floats."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag.compat._core import integer

# Each holds its integers exactly, an int64 as two halves. Bit patterns would take half the memory,
# but would be NaNs and subnormals, which anything but a copy may change.
_CARRIERS = {tf.int8: tf.float16, tf.int32: tf.float64, tf.int64: tf.float64}
_FLOATS = (tf.float32, tf.float64, tf.float16, tf.bfloat16)
_HALF = 2**32


def values_of(dtype: Any, dim: int) -> "Floats":
    if (dtype := tf.as_dtype(dtype)) not in (allowed := (*_FLOATS, *_CARRIERS)):
        names = ", ".join(each.name for each in allowed)
        raise ValueError(f"value_dtype must be one of {names}, not {dtype.name}.")
    return (Integers if dtype.is_integer else Floats)(dtype, integer("dim", dim))


class Floats:
    """They are the rows."""

    def __init__(self, dtype: tf.DType, dim: int) -> None:
        self.dtype, self.dim = dtype, dim

    def table_settings(self, initializer: Any) -> dict[str, Any]:
        return {"dim": self.dim, "dtype": self.dtype, "initializer": initializer}

    def convert(self, values: Any) -> tf.Tensor:
        return tf.convert_to_tensor(values, self.dtype)

    def to_rows(self, values: Any) -> Any:
        return values

    def from_rows(self, rows: tf.Tensor) -> tf.Tensor:
        return rows


class Integers(Floats):
    """They are whole floats."""

    def table_settings(self, initializer: Any) -> dict[str, Any]:
        row = _split(self._constant(initializer), np.concatenate, self.dtype)
        return {"dim": len(row), "dtype": _CARRIERS[self.dtype], "initializer": row}

    def convert(self, values: Any) -> tf.Tensor:
        # A graph would obey the hint for an array of floats too.
        hint = None if isinstance(values, np.ndarray) else tf.int64
        given = tf.convert_to_tensor(values, dtype_hint=hint)
        if not given.dtype.is_integer or given.dtype == tf.uint64:
            raise TypeError(f"values must be {self.dtype.name}, not {given.dtype.name}.")
        if given.shape != [0] and not given.shape[-1:].is_compatible_with([self.dim]):
            raise ValueError(f"values must have rows of {self.dim}, but has shape {given.shape}.")
        if given.dtype == self.dtype:
            return given
        wide, own = tf.cast(given, tf.int64), tf.cast(given, self.dtype)
        message = f"Some values do not fit in {self.dtype.name}."
        fits = tf.debugging.assert_equal(wide, tf.cast(own, tf.int64), message)
        with tf.control_dependencies([fits]):
            return tf.identity(own)

    def to_rows(self, values: Any) -> Any:
        return tf.cast(_split(self.convert(values), tf.concat, self.dtype), _CARRIERS[self.dtype])

    def from_rows(self, rows: tf.Tensor) -> tf.Tensor:
        whole = tf.cast(rows, self.dtype)
        if self.dtype != tf.int64:
            return whole
        high, low = tf.split(whole, 2, axis=-1)
        return high * _HALF + low

    def _constant(self, initializer: Any) -> Any:
        """A row. The table's own reading of an initializer would round it to float64."""
        if isinstance(initializer, (str, dict)):
            initializer = keras.initializers.get(initializer)
        given = initializer() if isinstance(initializer, type) else initializer
        kind = type(given).__name__  # Keras's initializers share it with TensorFlow's.
        value = {"Zeros": 0, "Ones": 1}.get(kind, given.value if kind == "Constant" else given)
        numbers = np.ravel(tf.get_static_value(value) if tf.is_tensor(value) else value).tolist()
        if len(numbers) not in (1, self.dim) or not all(map(self._holds, numbers)):
            raise ValueError(
                f"For {self.dtype.name} values, initializer must be a constant of 1 or {self.dim} "
                f"whole numbers that fit, not {initializer!r}."
            )
        return np.resize(np.array(numbers, np.int64), self.dim)

    def _holds(self, number: Any) -> bool:
        is_whole = isinstance(number, (int, float)) and number % 1 == 0
        return is_whole and bool(self.dtype.min <= number <= self.dtype.max)


def _split(values: Any, concat: Any, dtype: tf.DType) -> Any:
    """A row of int64 becomes its high halves, and then its low ones."""
    return concat([values // _HALF, values % _HALF], -1) if dtype == tf.int64 else values
