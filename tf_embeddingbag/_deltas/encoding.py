"""The bytes of a model's delta, which docs/formats.md describes. Stock ops can read them."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_embeddingbag._inputs.checks import Check, asserting

NO_STAMP = -1
_MAGIC, _VERSION = int.from_bytes(b"EBMD", "little"), 1
# In numbers of 8 bytes: the start of the header, and what it has for each weight.
_START, _PER_WEIGHT = 6, 8
_IS_WHOLE, _SEED, _LENGTHS, _CHECKSUMS = 0, 1, slice(2, 5), slice(5, 8)
_DAMAGED = "The delta is damaged: a checksum or a length does not match."
_OUT_OF_ORDER = (
    "The delta does not follow the last one that this copy holds: one was missed, repeated or is "
    "from another trainer. Apply them in order, or a new one from export_delta(model, full=True)."
)


class Shape(NamedTuple):
    """Of a weight."""

    rows: int | None  # None in a dynamic table.
    row: tuple[int, ...]
    dtype: tf.DType
    key_dtype: tf.DType = tf.int64


class Piece(NamedTuple):
    """The changes of a weight."""

    ids: tf.Tensor
    values: tf.Tensor
    removed: tf.Tensor
    is_whole: Any
    seed: Any = 0

    @property
    def arrays(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return self.ids, self.values, self.removed


def layout_of(shapes: Sequence[Shape]) -> int:
    words = [(own.rows, own.row, own.dtype.name, own.key_dtype.name) for own in shapes]
    return int.from_bytes(hashlib.sha256(repr(words).encode()).digest()[:8], "little", signed=True)


def write(shapes: Sequence[Shape], pieces: Sequence[Piece], stamp: int, follows: int) -> bytes:
    numbers, arrays = [layout_of(shapes), stamp, follows, len(shapes)], []
    for piece in pieces:
        own = [np.asarray(tensor).reshape(-1).view(np.uint8) for tensor in piece.arrays]
        sums = [int(checksums(tf.reshape(tensor, [1, -1]))[0]) for tensor in piece.arrays]
        numbers += [int(piece.is_whole), int(piece.seed), *map(len, own), *sums]
        arrays += own
    header = np.array(numbers, "<i8").tobytes()
    start = np.array([_MAGIC | _VERSION << 32, checksums(tf.constant([header]))[0]], "<i8")
    return b"".join([start.tobytes(), header, *(own.data for own in arrays)])


def checksums(rows: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(rows, "farmhash64"), tf.int64)


def read(data: tf.Tensor, shapes: Sequence[Shape], last: Any) -> tuple[tf.Tensor, list[Piece]]:
    """Returns the stamp and the pieces of a delta that may come after the stamp `last`.

    In a graph, whatever waits for the stamp waits for every check.
    """
    start = _substring(data, 0, 8 * _START)
    numbers = tf.io.decode_raw(start, tf.int64, fixed_length=8 * _START)
    mark, checksum, layout, stamp, follows, count = tf.unstack(numbers, _START)
    data = _if(tf.equal(mark % 2**32, _MAGIC), "This is not a delta from export_delta.", data)
    data = _if(mark // 2**32 <= _VERSION, "The delta needs a later tf_embeddingbag.", data)
    data = _if(tf.equal(tf.strings.length(start), 8 * _START), _DAMAGED, data)
    header = _substring(data, 16, 8 * (_START - 2 + _PER_WEIGHT * count))
    header = _if(tf.equal(checksums(header[None])[0], checksum), _DAMAGED, header)
    text = "The delta is of a model whose weights differ from this one's in number, shape or type."
    header = _if(tf.equal(layout, layout_of(shapes)), text, header)
    comes_next = tf.where(tf.equal(follows, NO_STAMP), stamp > last, tf.equal(follows, last))
    header = _if(comes_next, _OUT_OF_ORDER, header)

    table = tf.reshape(tf.io.decode_raw(header, tf.int64)[_START - 2 :], [len(shapes), _PER_WEIGHT])
    lengths, sums = tf.reshape(table[:, _LENGTHS], [-1]), tf.reshape(table[:, _CHECKSUMS], [-1])
    ends = 8 * (_START + _PER_WEIGHT * count) + tf.cumsum(lengths)
    # That op counts in 32 bits, which wrap around alike on both sides.
    data = _if(tf.equal(tf.strings.length(data), tf.cast(ends[-1], tf.int32)), _DAMAGED, data)
    spans = zip(tf.unstack(ends - lengths), tf.unstack(lengths), strict=True)
    arrays = [_substring(data, *span) for span in spans]
    del data
    found = tf.concat([checksums(tf.reshape(array, [1])) for array in arrays], axis=0)
    table = _if(tf.reduce_all(tf.equal(found, sums)), _DAMAGED, table)
    with tf.control_dependencies([table]):
        pieces = [_take_piece(arrays, table[i], shape) for i, shape in enumerate(shapes)]
    fits = [_fits(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]
    return _if(tf.reduce_all(fits), _DAMAGED, stamp), pieces


def _take_piece(arrays: list[tf.Tensor], numbers: tf.Tensor, shape: Shape) -> Piece:
    """From the start of the list, whose memory it frees."""
    ids, values, removed = (
        tf.io.decode_raw(arrays.pop(0), dtype) for dtype in (tf.int64, shape.dtype, tf.int64)
    )
    if shape.rows is not None:  # A whole one does not list its rows.
        ids = tf.concat([ids, tf.range(numbers[_IS_WHOLE] * shape.rows)], axis=0)
    values = tf.reshape(values, [tf.size(ids, tf.int64), *shape.row])
    return Piece(ids, values, removed, numbers[_IS_WHOLE] > 0, numbers[_SEED])


def _fits(piece: Piece, shape: Shape) -> tf.Tensor:
    with tf.control_dependencies([piece.values, piece.removed]):
        if shape.rows is None:
            return tf.identity(True)
        return tf.reduce_all((piece.ids >= 0) & (piece.ids < shape.rows))


def _substring(data: tf.Tensor, start: Any, length: Any) -> tf.Tensor:
    return tf.strings.substr(data, tf.cast(start, tf.int64), tf.cast(length, tf.int64))


def _if(holds: tf.Tensor, message: str, tensor: tf.Tensor) -> tf.Tensor:
    if not tf.executing_eagerly():
        with asserting([Check(holds, [message])]):
            return tf.identity(tensor)
    if not holds:
        raise ValueError(message)
    return tensor
