"""How an op is described to the fuzzer.

A generator makes valid arguments: arrays and resources for inputs, plain values for attributes.
A judge is called with what the op returned and with the arguments, which may have been damaged.
It fails if they should have been refused, or if the results are wrong.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

FLOATS = [np.float32, np.float64, np.float16, tf.bfloat16.as_numpy_dtype]
INTEGERS = [np.int32, np.int64]
# For each type, the gap above 1.
_GAPS = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


class Op(NamedTuple):
    generate: Callable
    judge: Callable


OPS: dict[str, Op] = {}


def judges(name, generate):
    def register(judge):
        OPS[name] = Op(generate, judge)
        return judge

    return register


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def flip(rng):
    return bool(rng.integers(2))


def size(rng, limit=7):
    """Sometimes zero."""
    return int(rng.integers(1, limit)) if rng.integers(12) else 0


def numbers(rng, shape, dtype):
    """Multiples of a quarter, which every type holds, so that ties are exact."""
    return np.asarray(rng.integers(-8, 9, shape) / 4).astype(dtype)


def accumulator(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def wide(array):
    return np.asarray(array).astype(np.float64) if np.size(array) else np.zeros(np.shape(array))


def within(values, limit):
    return bool(np.all((values >= 0) & (values < limit)))


def equal(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape, (found.shape, expected.shape)
    assert np.array_equal(found, expected), (found, expected)


def close(found, expected, scale=1):
    """Allows one rounding, and the error of a sum whose terms add up to `scale` times a few."""
    assert found.shape == expected.shape, (found.shape, expected.shape)
    if found.size == 0:
        return
    slack = scale * (1e-12 if found.dtype == np.float64 else 1e-4)
    bound = slack + (_GAPS[found.dtype.name] + slack / 10) * np.abs(expected)
    found, rounded = wide(found), wide(expected.astype(found.dtype))
    agrees = (np.abs(found - expected) <= bound) | (found == rounded)
    assert np.all(agrees | np.isnan(found) & np.isnan(expected)), (found, expected)
