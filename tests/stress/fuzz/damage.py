"""Spoils arguments and bytes, knowing nothing of the op that they are for."""

import numpy as np

from tests.stress.fuzz import snapshots
from tests.stress.fuzz.cases import FLOATS, INTEGERS, flip, pick
from tests.stress.fuzz.resources import RESOURCES, BadHandle, Table, Variable

# As sizes, these are trivial or beyond the fuzzer's memory. Others would only take long.
_EDGES = [-1, 0, 1, 2, 3, -2, 121, 256, 2**31 - 1, 2**31, -(2**31), 2**32, 2**43 + 1, 2**62]
_EDGES += [2**63 - 1, -(2**63)]
_HUGE = [2**31, 2**40, 2**44]
_WORDS = ["", "SUM", "sum", "mean", "max", "sgd", "momentum", "rowwise_adagrad", "normal", "zeros"]


def spoil(rng, value):
    if isinstance(value, list):
        return _spoil_list(rng, value)
    if isinstance(value, RESOURCES):
        return _spoil_resource(rng, value)
    if isinstance(value, np.ndarray):
        return _spoil_array(rng, value)
    if isinstance(value, bytes):
        # A checksum that matches lets the damage reach the parser.
        return (
            snapshots.seal(spoil_bytes(rng, value[:-4]))
            if rng.integers(4)
            else spoil_bytes(rng, value)
        )
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return pick(rng, [*_EDGES, value // 2, value ^ 1])
    return pick(rng, _WORDS) if isinstance(value, str) else np.dtype(pick(rng, FLOATS))


def spoil_bytes(rng, data):
    data, how = bytearray(data), rng.integers(6)
    at = rng.integers(len(data) + 1)
    if how == 0:
        del data[at:]
    elif how == 1:
        data[at:at] = rng.bytes(rng.integers(1, 9))
    elif how == 2:
        data[at : at + 4] = pick(rng, [b"\xff" * 4, bytes(4)])
    elif at < len(data):
        data[at] ^= 1 << rng.integers(8) if flip(rng) else rng.integers(1, 256)
    return bytes(data)


def _spoil_list(rng, values):
    values, how = list(values), rng.integers(10)
    if not values:
        return values
    at = rng.integers(len(values))
    if how == 0:
        del values[at]
    elif how == 1:
        values.append(values[at])
    elif how == 2:
        values[at] = values[at - 1]
    else:
        values[at] = spoil(rng, values[at])
    return values


def _spoil_resource(rng, resource):
    if isinstance(resource, Variable) and rng.integers(4):
        return Variable(_spoil_array(rng, resource.before))
    others = [
        BadHandle(()),
        BadHandle((2,)),
        Variable(np.ones([2, 2], np.float32)),
        Table.make(rng),
    ]
    return pick(rng, others)


def _spoil_array(rng, array):
    how = rng.integers(10)
    is_integer = array.dtype.kind == "i"
    if how < 5 and is_integer and array.size:
        array, at = array.copy(), rng.integers(array.size)
        near = [int(array.max()) + 1, int(array.flat[at]) + 1, int(array.flat[at]) - 1]
        limits = np.iinfo(array.dtype)
        value = pick(rng, near if flip(rng) else _EDGES)
        array.flat[at] = min(max(value, limits.min), limits.max)
        return array
    if how < 3 and array.ndim == 0 and not is_integer:
        return np.array(pick(rng, [0, -1, np.nan]), array.dtype)
    if how == 5 and array.size:
        return array.astype(pick(rng, INTEGERS if is_integer else FLOATS))
    shape = _spoil_shape(
        rng, [min(size, 9000) for size in array.shape] if not array.size else [*array.shape]
    )
    if 0 in shape:
        return np.zeros(shape, array.dtype)
    return np.resize(array if array.size else np.ones(1, array.dtype), shape)


def _spoil_shape(rng, shape):
    how, axis = rng.integers(7), rng.integers(max(len(shape), 1))
    if how == 0 or not shape:
        return [*shape[:axis], pick(rng, [0, 1, 1, 2]), *shape[axis:]]
    if how == 1:
        return shape[:axis] + shape[axis + 1 :] if 0 not in shape else []
    if how == 2:
        return shape[::-1] if flip(rng) else []
    if how == 3:  # Only a tensor without elements can be this large.
        shape = [min(size, 3) for size in shape] + [0] * (len(shape) == 1)
        shape[axis - 1], shape[axis] = 0, pick(rng, _HUGE)
        return shape
    shape[axis] = pick(rng, [0, max(shape[axis] - 1, 0), shape[axis] + 1]) if all(shape) else 0
    return shape
