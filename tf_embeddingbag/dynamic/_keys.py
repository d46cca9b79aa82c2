"""Turns what users pass as keys into int64."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs.checks import Check, asserting, gated
from tf_embeddingbag._inputs.ids import check_id_dtype, without_stand_ins
from tf_embeddingbag._inputs.tensors import AnyTensor, as_any_tensor, cast, map_values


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
    if keys.dtype == tf.string:
        return map_values(_fingerprint, keys)
    may_not_fit = key_dtype == tf.int32 and keys.dtype != tf.int32
    return map_values(_if_small, cast(keys, tf.int64)) if may_not_fit else cast(keys, tf.int64)


def _if_small(keys: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(keys, [-1])
    misfits = tf.boolean_mask(flat, tf.not_equal(tf.cast(tf.cast(flat, tf.int32), tf.int64), flat))
    message = ["The table's keys are int32, in which these do not fit:", misfits]
    with asserting(checks := [Check(tf.equal(tf.size(misfits), 0), message)]):
        return tf.identity(gated(keys, checks))


def _fingerprint(strings: tf.Tensor) -> tf.Tensor:
    """FarmHash's Fingerprint64, read as little-endian. Stored tables depend on it."""
    fingerprints = tf.bitcast(tf.fingerprint(tf.reshape(strings, [-1]), "farmhash64"), tf.int64)
    return tf.ensure_shape(tf.reshape(fingerprints, tf.shape(strings, tf.int64)), strings.shape)
