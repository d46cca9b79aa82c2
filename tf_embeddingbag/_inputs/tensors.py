"""Turns what users pass as tensors, weights and tables into TensorFlow values of the right type."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers, tf_variables

AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor
Matrix: TypeAlias = tf.Tensor | tf.Variable

TABLE_DTYPES = (tf.float32, tf.float64, tf.float16, tf.bfloat16)


def as_any_tensor(value: Any, dtype_hint: tf.DType | None = None) -> AnyTensor:
    """Converts arrays and nested lists. Uneven lists become ragged."""
    if isinstance(value, (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)):
        return value
    if isinstance(value, keras.KerasTensor):
        raise TypeError(
            "A symbolic Keras tensor can only be passed to a layer, such as "
            "tf_embeddingbag.layers.EmbeddingBag."
        )
    if type(value).__module__.startswith("tf_keras"):
        keras_layers.refuse_keras_2([value])
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if not isinstance(value, (list, tuple)):
        return tf.convert_to_tensor(value)
    try:
        return tf.convert_to_tensor(value, dtype_hint=dtype_hint)
    except (ValueError, tf.errors.InvalidArgumentError):
        # Left to itself, tf.ragged.constant would round floats to 32 bits.
        is_float = dtype_hint is not None and dtype_hint.is_floating
        ragged = tf.ragged.constant(value, dtype=dtype_hint if is_float else None)
    is_empty = isinstance(ragged, tf.RaggedTensor) and ragged.flat_values.shape[0] == 0
    return tf.cast(ragged, dtype_hint) if is_empty and dtype_hint else ragged


def as_weights(value: Any, table_dtype: tf.DType) -> AnyTensor | None:
    """Returns weights of the type in which the table is added up."""
    if value is None:
        return None
    dtype = accumulator_dtype(table_dtype)
    weights = as_any_tensor(value, dtype)
    if not (weights.dtype.is_floating or weights.dtype.is_integer or weights.dtype.is_bool):
        raise TypeError(f"weights must be real numbers, not {weights.dtype.name}.")
    return cast(weights, dtype)


def as_table(value: Any, name: str, dtypes: tuple[tf.DType, ...] = TABLE_DTYPES) -> Matrix:
    """Returns a tensor, or a variable that can be read by its handle."""
    table = tf_variables.variable_or_tensor(value)
    check_dtype(table.dtype, name, dtypes)
    return table


def check_dtype(dtype: tf.DType, name: str, allowed: tuple[tf.DType, ...] = TABLE_DTYPES) -> None:
    if dtype not in allowed:
        names = ", ".join(each.name for each in allowed)
        raise TypeError(f"{name} must be one of {names}, not {dtype.name}.")


def require_dense(value: Any, name: str) -> Any:
    if isinstance(value, (tf.RaggedTensor, tf.SparseTensor)):
        raise TypeError(f"{name} must be dense, not a {type(value).__name__}.")
    return value


def autocast_like(pooled: tf.Tensor, params: Any) -> tf.Tensor:
    """Within a mixed-precision layer, a Keras variable reads as the layer's compute type."""
    return tf.cast(pooled, params.dtype) if isinstance(params, keras.Variable) else pooled


def shape_of(table: Matrix) -> tf.Tensor:
    """In int64. `tf.shape` would read a variable, which can mean copying it whole."""
    if table.shape.is_fully_defined():
        return tf.constant(table.shape.as_list(), tf.int64)
    if isinstance(table, tf.Variable):
        return tf.raw_ops.VariableShape(input=table.handle, out_type=tf.int64)
    return tf.shape(table, tf.int64)


def row_count(table: Matrix) -> tf.Tensor:
    """A constant if it can be."""
    return shape_of(table)[0] if table.shape[0] is None else tf.constant(table.shape[0], tf.int64)


def accumulator_dtype(dtype: tf.DType) -> tf.DType:
    return tf.float64 if dtype == tf.float64 else tf.float32


def cast(tensor: AnyTensor, dtype: tf.DType) -> AnyTensor:
    """As `tf.cast`, which loses the static shape of a `SparseTensor`."""
    return tensor if tensor.dtype == dtype else map_values(lambda own: tf.cast(own, dtype), tensor)


def map_values(function: Callable[..., tf.Tensor], *tensors: AnyTensor) -> AnyTensor:
    """Applies an element-wise function to tensors that have the same entries."""
    if isinstance(tensors[0], tf.SparseTensor):
        result = tensors[0].with_values(function(*(tensor.values for tensor in tensors)))
        result.set_shape(tensors[0].shape)
        return result
    if isinstance(tensors[0], tf.RaggedTensor):
        return tensors[0].with_flat_values(function(*(tensor.flat_values for tensor in tensors)))
    return function(*tensors)


def as_float64(value: Any) -> tf.Tensor:
    """Converts a number or a list, without passing Python's floats through float32."""
    if isinstance(value, list) and any(tf.is_tensor(element) for element in value):
        return tf.stack([as_float64(element) for element in value])
    return as_floats(value, tf.float64)


def as_floats(value: Any, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)


def at_unit_length(vectors: tf.Tensor) -> tf.Tensor:
    """Zeros stay, with a gradient of 1. That of `tf.math.l2_normalize` is a million there."""
    square = tf.reduce_sum(tf.square(vectors), axis=vectors.shape.rank - 1, keepdims=True)
    return vectors / tf.sqrt(tf.where(square > 0, square, tf.ones_like(square)))
