"""Ids: integers that no conversion has rounded, and that no filling has added to."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._inputs.checks import Check, asserting, gated
from tf_embeddingbag._inputs.tensors import AnyTensor, as_any_tensor, cast, map_values

_SIGNIFICANT_BITS = {tf.bfloat16: 8, tf.float16: 11, tf.float32: 24, tf.float64: 53}
_SAME_IDS = ("Cast", "EnsureShape", "ExpandDims", "Identity", "Reshape")
# Keras is running a model on float32 stand-ins for its inputs, having forgotten their types.
has_float_stand_ins = Scoped(False)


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
        with asserting(checks := [Check(tf.reduce_all(is_exact), [message])]):
            return tf.identity(gated(integers, checks))

    return map_values(convert, ids)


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


def ascending_order(ids: tf.Tensor) -> tf.Tensor:
    """Stable, along the last axis. `tf.argsort` negates its input, which overflows."""
    return tf.math.top_k(tf.bitwise.invert(ids), tf.shape(ids)[-1]).indices
