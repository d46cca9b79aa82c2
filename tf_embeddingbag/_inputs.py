"""Turns what users pass as ids, weights and tables into TensorFlow values of the right type."""

import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._checks import Check, asserting
from tf_embeddingbag._scoped import Scoped

AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor
Table: TypeAlias = tf.Tensor | tf.Variable

TABLE_DTYPES = (tf.float32, tf.float64, tf.float16, tf.bfloat16)

_KERAS_2_MESSAGE = (
    "tf_embeddingbag's layers and dynamic tables need Keras 3: a tf_keras (Keras 2) model would "
    "neither train nor save them. There, write a tf_keras layer that makes its table with "
    "add_weight, and calls tf_embeddingbag.embedding_bag on it."
)
_SIGNIFICANT_BITS = {tf.bfloat16: 8, tf.float16: 11, tf.float32: 24, tf.float64: 53}
_SAME_IDS = ("Cast", "EnsureShape", "ExpandDims", "Identity", "Reshape")

# Keras is running a model on float32 stand-ins for its inputs, having forgotten their types.
has_float_stand_ins = Scoped(False)


class Typed(Protocol):
    @property
    def dtype(self) -> tf.DType: ...


class IdTypeError(TypeError, NotImplementedError):
    """Ids that are not integers.

    0.1 stored a `keras.Sequential` that had no `Input` with a float32 one. On a
    `NotImplementedError` it gives that up, and calls its layers on the real data.
    """


def check_id_dtype(dtype: tf.DType, name: str = "indices") -> None:
    if dtype.is_integer:
        return
    message = f"{name} must be integers, not {dtype.name}."
    if dtype.is_floating:
        message += (
            ' Pass dtype="int64" to keras.Input, or keep the ids as integers from their source. A'
            " cast comes too late: float32 has already merged ids above 2^24."
        )
    elif dtype == tf.string:
        message += " Map strings to ids with keras.layers.StringLookup or Hashing."
    raise IdTypeError(message)


def refuse_keras_2(arguments: Any = ()) -> None:
    """Refuses a call from one of its layers, or on its symbolic tensors."""
    if "tf_keras" not in sys.modules:
        return
    if _private_api.is_within_keras_2() or any(map(_is_of_keras_2, tf.nest.flatten(arguments))):
        raise TypeError(_KERAS_2_MESSAGE)


def _is_of_keras_2(value: Any) -> bool:
    return type(value).__module__.startswith("tf_keras")


def refuse_padded(ids: Any, padding: int | str | None) -> None:
    """Refuses sparse ids that a model has made dense, unless what fills the gaps is left out."""
    while (
        tf.is_symbolic_tensor(ids)
        and ids.op.type in _SAME_IDS
        and not hasattr(ids, "_padded_by_input")
    ):
        ids = ids.op.inputs[0]
    if (name := getattr(ids, "_padded_by_input", None)) is not None and padding not in (0, ""):
        raise ValueError(padded_message(name))


def padded_message(input_name: str) -> str:
    return (
        f"The input {input_name!r} was given a SparseTensor. Keras would fill its gaps with 0 or "
        '"", which would then be pooled like any id. Pass sparse=True to that keras.Input. If the '
        "filling is meant, pass the result of tf.sparse.to_dense."
    )


def as_any_tensor(value: Any, dtype_hint: tf.DType | None = None) -> AnyTensor:
    """Converts arrays and nested lists. Uneven lists become ragged."""
    if isinstance(value, (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)):
        return value
    if isinstance(value, keras.KerasTensor):
        raise TypeError(
            "A symbolic Keras tensor can only be passed to a layer, such as "
            "tf_embeddingbag.layers.EmbeddingBag."
        )
    if _is_of_keras_2(value):
        raise TypeError(_KERAS_2_MESSAGE)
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


def as_ids(value: Any, name: str = "indices") -> AnyTensor:
    """Returns int32 or int64 ids."""
    ids = without_stand_ins(as_any_tensor(value, tf.int64))
    check_id_dtype(ids.dtype, name)
    return ids if ids.dtype in (tf.int32, tf.int64) else cast(ids, tf.int64)


def without_stand_ins(ids: AnyTensor) -> AnyTensor:
    is_stand_in = ids.dtype.is_floating and has_float_stand_ins.get()
    return cast_exactly(ids, tf.int64) if is_stand_in else ids


def cast_exactly(ids: AnyTensor, dtype: tf.DType) -> AnyTensor:
    """To an integer type. Refuses ids that would change, and floats that may have been rounded."""

    def convert(values: tf.Tensor) -> tf.Tensor:
        integers = tf.cast(values, dtype)
        is_exact = tf.equal(tf.cast(integers, values.dtype), values)
        message = f"These ids do not fit in {dtype.name}. Give the model's input a wider type."
        if values.dtype.is_floating:
            digits = _SIGNIFICANT_BITS[values.dtype]
            is_exact &= tf.abs(values) < 2.0**digits
            message = (
                f"Ids in {values.dtype.name} must be whole numbers below 2^{digits}, from where "
                "on it merges them. Keep them as integers from their source."
            )
        with asserting([Check(tf.reduce_all(is_exact), [message])]):
            return tf.identity(integers)

    return map_values(convert, ids)


def as_weights(value: Any, table: Typed) -> AnyTensor | None:
    """Returns weights of the type in which the table is added up."""
    if value is None:
        return None
    dtype = accumulator_dtype(table.dtype)
    weights = as_any_tensor(value, dtype)
    if not (weights.dtype.is_floating or weights.dtype.is_integer or weights.dtype.is_bool):
        raise TypeError(f"weights must be real numbers, not {weights.dtype.name}.")
    return cast(weights, dtype)


def as_table(value: Any, name: str, dtypes: tuple[tf.DType, ...] = TABLE_DTYPES) -> Table:
    """Returns a tensor, or a variable that can be read by its handle."""
    if isinstance(value, keras.Variable):
        with _private_api.AutocastScope(None):  # Mixed precision would cast the whole table.
            value = value.value
    if isinstance(value, tf.Variable) and _private_api.is_resource_variable(value):
        table = _local_replica(value)
    else:
        table = tf.convert_to_tensor(value)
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


def _local_replica(variable: tf.Variable) -> tf.Variable:
    """A mirrored variable has no handle outside a replica, where `fit` calls a model once."""
    if isinstance(variable, tf.distribute.DistributedValues) and (
        tf.distribute.in_cross_replica_context() or not tf.distribute.has_strategy()
    ):
        return variable.distribute_strategy.experimental_local_results(variable)[0]
    return variable


def shape_of(table: Table) -> tf.Tensor:
    """In int64. `tf.shape` would read a variable, which can mean copying it whole."""
    if table.shape.is_fully_defined():
        return tf.constant(table.shape.as_list(), tf.int64)
    if isinstance(table, tf.Variable):
        return tf.raw_ops.VariableShape(input=table.handle, out_type=tf.int64)
    return tf.shape(table, tf.int64)


def empty_variable(handle: tf.Tensor, dtype: tf.DType) -> None:
    """Frees its memory. It is left a scalar, which every lookup refuses."""
    with tf.init_scope():
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([], dtype))


def accumulator_dtype(dtype: tf.DType) -> tf.DType:
    return tf.float64 if dtype == tf.float64 else tf.float32


def cast(tensor: AnyTensor, dtype: tf.DType) -> AnyTensor:
    """As `tf.cast`, which loses the static shape of a `SparseTensor`."""
    if tensor.dtype == dtype:
        return tensor
    if isinstance(tensor, tf.SparseTensor):
        return with_values(tensor, tf.cast(tensor.values, dtype))
    return tf.cast(tensor, dtype)


def map_values(function: Callable[..., tf.Tensor], *tensors: AnyTensor) -> AnyTensor:
    """Applies an element-wise function to tensors that have the same entries."""
    if isinstance(tensors[0], tf.SparseTensor):
        return with_values(tensors[0], function(*(tensor.values for tensor in tensors)))
    if isinstance(tensors[0], tf.RaggedTensor):
        return tensors[0].with_flat_values(function(*(tensor.flat_values for tensor in tensors)))
    return function(*tensors)


def with_values(sparse: tf.SparseTensor, values: tf.Tensor) -> tf.SparseTensor:
    result = sparse.with_values(values)
    result.set_shape(sparse.shape)
    return result
