"""A key's first value in stock ops, mirroring kernels/table/row_type.cc.

Unless it is for TensorFlow alone, it keeps to what LiteRT has too: no unsigned types, and only 32
bits in a shift or an exclusive or. That takes three times the ops.
"""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._inputs.tensors import accumulator_dtype
from tf_embeddingbag.dynamic._options import Options

_TRUNCATED_DRAWS = 6


def salt_of(seed: tf.Tensor) -> tf.Tensor:
    return _halves(_scramble(seed))


def salted(keys: tf.Tensor, salt: Any) -> tf.Tensor:
    """All that a first value depends on. Those of several tables can be joined."""
    return tf.bitcast(tf.bitwise.bitwise_xor(_halves(keys), salt), tf.int64)


def first_values(options: Options, keys: tf.Tensor, for_tensorflow: bool = False) -> tf.Tensor:
    """A row for each salted key of a vector. It is worked out in the accumulator's type."""
    distribution, parameters = options.distribution()
    dtype = accumulator_dtype(options.dtype)
    if distribution == "constant":
        row = tf.constant(np.broadcast_to(parameters, [1, options.dim]), dtype)
        return tf.cast(tf.gather(row, tf.zeros_like(keys, tf.int32)), options.dtype)

    steps = np.arange(1, options.dim + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    scramble = functools.partial(_scramble, for_tensorflow=for_tensorflow)
    bits = scramble(scramble(keys)[:, None] + steps.view(np.int64))
    first, second = parameters.tolist()
    if distribution == "uniform":
        values = (second - first) * _uniform(_halves(bits)[..., 0], dtype)
    elif distribution == "normal":
        values = second * _normal(bits, dtype)
    else:
        values = second * _truncated_normal(bits, dtype, scramble)
    return tf.cast(first + values, options.dtype)


def _halves(bits: tf.Tensor) -> tf.Tensor:
    """A last axis with the low half, and then the high one."""
    return tf.bitcast(bits, tf.int32)


def _xor_shifted(bits: tf.Tensor, shift: int, for_tensorflow: bool) -> tf.Tensor:
    """bits ^ (bits >> shift), as for unsigned numbers."""
    if for_tensorflow:
        shifted = tf.bitwise.right_shift(tf.bitcast(bits, tf.uint64), shift)
        return tf.bitwise.bitwise_xor(bits, tf.bitcast(shifted, tf.int64))
    scale = 2 ** (32 - shift)
    low = _halves(bits * scale)[..., 1]
    high = tf.bitwise.right_shift(_halves(bits)[..., 1], shift) % scale
    return tf.bitcast(tf.bitwise.bitwise_xor(_halves(bits), tf.stack([low, high], -1)), tf.int64)


def _scramble(bits: tf.Tensor, for_tensorflow: bool = False) -> tf.Tensor:
    bits = _xor_shifted(bits, 30, for_tensorflow) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = _xor_shifted(bits, 27, for_tensorflow) * (0x94D049BB133111EB - 2**64)
    return _xor_shifted(bits, 31, for_tensorflow)


def _uniform(half: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return (tf.cast(tf.cast(half, tf.int64) % 2**32, dtype) + 0.5) * 2.0**-32


def _normal(bits: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    low, high = tf.unstack(_halves(bits), axis=-1)
    # Near 1 the number itself would round away all that its logarithm depends on.
    log = tf.where(
        low < 0, tf.math.log1p(-_uniform(-1 - low, dtype)), tf.math.log(_uniform(low, dtype))
    )
    return tf.sqrt(-2 * log) * tf.cos(2 * math.pi * _uniform(high, dtype))


def _truncated_normal(bits: tf.Tensor, dtype: tf.DType, scramble: Any) -> tf.Tensor:
    draws = [bits]
    while len(draws) < _TRUNCATED_DRAWS:
        draws.append(scramble(draws[-1]))
    result = tf.zeros([], dtype)
    for value in (_normal(draw, dtype) for draw in reversed(draws)):
        result = tf.where(tf.abs(value) <= 2, value, result)
    return result
