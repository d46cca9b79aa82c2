"""The bytes of a saved dynamic table, from docs/formats.md alone."""

import functools
import itertools
import struct
from typing import Any, NamedTuple

import numpy as np

PARTS = 120
MASK = 2**64 - 1
_ELEMENTS = ["float32", "float64", "float16", "bfloat16"]
_HEADER = struct.Struct("<4sIHBBIqIIII")
_HISTORY = struct.Struct("<qqQQ")
_INSIGHT = struct.Struct("<5Q")
_STRING = struct.Struct("<QQ")
_EVICTED = struct.Struct("<qI")
_SLOT = struct.Struct("<28sId")
_ROW = struct.Struct("<qII")
_CRC_TABLE = [
    functools.reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte)
    for byte in range(256)
]


class Part(NamedTuple):
    seed: int
    rows: dict[int, Any]


def scramble(bits):
    bits &= MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
    return bits ^ bits >> 31


def part_of(key):
    return (scramble(key) >> 32) * PARTS >> 32


def seal(body):
    crc = 0xFFFFFFFF
    for byte in body:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 255]
    return body + struct.pack("<I", crc ^ 0xFFFFFFFF)


def encode(number, seed, keys, values, version):
    """With one slot, one cell of the sketch, from version 2 an evicted key, and from 3 a string."""
    rows = [
        _ROW.pack(key, 1, 0) + row.tobytes() + bytes(max(4, values.itemsize))
        for key, row in zip(keys.tolist(), values, strict=True)
        if part_of(key) == number
    ]
    element, dim = _ELEMENTS.index(values.dtype.name), values.shape[1]
    header = _HEADER.pack(b"EBDT", version, number, element, 0, dim, seed, 3, 1, 1, len(rows))
    middle = [_SLOT.pack(b"rowwise_adagrad/0", 1, 0.1), b"\1\2\0\0"]
    if version > 1:
        evicted = next(key for key in itertools.count(2) if part_of(key) == number)
        middle = [_HISTORY.pack(7, 8, 9, 1), *middle, _EVICTED.pack(evicted, 3)]
    if version > 2:
        middle.insert(1, _INSIGHT.pack(4, 3, 2, 1, len(rows[:1])))
        middle += [_STRING.pack(len(rows) - 1, 4) + b"word" for _ in rows[:1]]
    return seal(b"".join([header, *middle, *rows]))


def decode(data, number, dtype, dim):
    """Fails unless the part is whole, and for a table of this kind."""
    body = data[:-4]
    assert seal(body) == data
    *kind, seed, step, slots, cells, count = _HEADER.unpack_from(body)
    version = kind.pop(1)
    assert version in (1, 2, 3)
    assert kind == [b"EBDT", number, _ELEMENTS.index(dtype.name), 0, dim]
    evicted = _HISTORY.unpack_from(body, _HEADER.size)[-1] if version > 1 else 0
    start = _HEADER.size + _HISTORY.size * (version > 1)
    strings = _INSIGHT.unpack_from(body, start)[-1] if version > 2 else 0
    start += _INSIGHT.size * (version > 2)
    widths = [_SLOT.unpack_from(body, start + _SLOT.size * i)[1] for i in range(slots)]
    assert set(widths) <= {1, dim}
    start += _SLOT.size * slots + 4 * cells + _EVICTED.size * evicted
    for _ in range(strings):
        row, length = _STRING.unpack_from(body, start)
        assert row < count
        start += _STRING.size + length
    stride = _ROW.size + dim * dtype.itemsize + sum(widths) * max(4, dtype.itemsize)
    assert len(body) == start + count * stride
    rows = {}
    for at in range(start, len(body), stride):
        key, last_step, _ = _ROW.unpack_from(body, at)
        assert part_of(key) == number
        assert last_step <= step
        rows[key] = np.frombuffer(body, dtype, dim, at + _ROW.size)
    return Part(seed, rows)
