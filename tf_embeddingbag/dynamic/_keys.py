"""Turns what users pass as keys into int64."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_embeddingbag._checks import Check, asserting
from tf_embeddingbag._inputs import (
    AnyTensor,
    as_any_tensor,
    check_id_dtype,
    map_values,
    require_dense,
    without_stand_ins,
)


def check_key_dtype(dtype: tf.DType, key_dtype: tf.DType) -> None:
    """A table of strings takes integers too, as the fingerprints that it exports."""
    if dtype != tf.string:
        check_id_dtype(dtype, "keys")
    elif key_dtype != tf.string:
        raise TypeError(
            f"The table's keys are {key_dtype.name}. For strings, make it with key_dtype='string'."
        )


def as_keys(value: Any, key_dtype: tf.DType) -> AnyTensor:
    keys = without_stand_ins(as_any_tensor(value, tf.int64))
    check_key_dtype(keys.dtype, key_dtype)
    convert: Callable[[tf.Tensor], tf.Tensor] = _widen
    if keys.dtype == tf.string:
        convert = _fingerprint
    elif key_dtype == tf.int32 and keys.dtype != tf.int32:
        convert = _widen_if_small
    elif keys.dtype == tf.int64:
        return keys
    return map_values(convert, keys)


def as_dense_keys(value: Any, key_dtype: tf.DType) -> tf.Tensor:
    return require_dense(as_keys(value, key_dtype), "keys")


def _widen(keys: tf.Tensor) -> tf.Tensor:
    return tf.cast(keys, tf.int64)


def _widen_if_small(keys: tf.Tensor) -> tf.Tensor:
    keys = _widen(keys)
    flat = tf.reshape(keys, [-1])
    misfits = tf.boolean_mask(flat, tf.not_equal(_widen(tf.cast(flat, tf.int32)), flat))
    message = ["The table's keys are int32, in which these do not fit:", misfits]
    with asserting([Check(tf.equal(tf.size(misfits), 0), message)]):
        return tf.identity(keys)


def _fingerprint(strings: tf.Tensor) -> tf.Tensor:
    """FarmHash's Fingerprint64, read as little-endian. Stored tables depend on it."""
    fingerprints = tf.bitcast(tf.fingerprint(tf.reshape(strings, [-1]), "farmhash64"), tf.int64)
    return tf.ensure_shape(tf.reshape(fingerprints, tf.shape(strings, tf.int64)), strings.shape)
