"""Tables of 8-bit and 4-bit codes. kernels/core/quantized.h describes their rows."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

BITS = {"int8": 8, "int4": 4}
LAYOUT_VERSION = 1
# Packing works in float64, on this many values at a time: few enough to stay in cache.
_CHUNK_SIZE = 1 << 16


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """A row is its codes, zeros up to a multiple of 4 bytes, and a float32 scale and offset."""

    bits: int
    width: int

    @property
    def code_bytes(self) -> int:
        return self.width if self.bits == 8 else (self.width + 1) // 2

    @property
    def row_bytes(self) -> int:
        return (self.code_bytes + 3) // 4 * 4 + 8

    def pack(self, table: Any) -> Any:
        """Turns an array `[rows, width]` into int8 `[rows, row_bytes]`."""
        packed = np.zeros((len(table), self.row_bytes), np.int8)
        step = max(1, _CHUNK_SIZE // self.width)
        for first in range(0, len(table), step):
            rows = table[first : first + step].astype(np.float64)
            fits = np.abs(rows) <= np.finfo(np.float32).max
            if not fits.all():
                row, column = np.argwhere(~fits)[0]
                raise ValueError(
                    f"Only finite values in float32's range can be quantized, but row "
                    f"{first + row} of the table holds {rows[row, column]}."
                )
            self._pack_into(packed[first : first + step], rows)
        return packed

    def _pack_into(self, packed: Any, rows: Any) -> None:
        half = 1 << (self.bits - 1)  # Codes are in [-half, half).
        low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
        scale = ((high - low) / (2 * half - 1)).astype(np.float32)
        offset = (low + half * scale.astype(np.float64)).astype(np.float32)
        steps = (rows - offset) / np.where(scale == 0, 1, scale)
        codes = np.rint(steps).clip(-half, half - 1).astype(np.int8)
        if self.bits == 8:
            packed[:, : self.width] = codes
        else:
            packed[:, : self.code_bytes] = codes[:, : self.code_bytes] & 15
            packed[:, : self.width - self.code_bytes] |= codes[:, self.code_bytes :] << 4
        packed[:, -8:] = np.hstack([scale, offset]).view(np.int8)

    def unpack(self, packed: tf.Tensor) -> tf.Tensor:
        """Turns `[..., row_bytes]` into float32 `[..., width]`, with ops that LiteRT has too."""
        flat = tf.reshape(packed, [-1, self.row_bytes])
        parts = (flat[:, -8:-4], flat[:, -4:])
        rows = self.decode(flat, *(tf.bitcast(part, tf.float32)[:, None] for part in parts))
        rows = tf.reshape(rows, tf.concat([tf.shape(packed)[:-1], [self.width]], axis=0))
        rows.set_shape(packed.shape[:-1].concatenate([self.width]))
        return rows

    def decode(self, packed: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        """The same, given each row's two floats as `[..., 1]`."""
        codes = tf.cast(packed[..., : self.code_bytes], tf.float32)
        if self.bits == 4:
            high = tf.floor(codes / 16)
            low = codes - 16 * high
            codes = tf.concat([low - 16 * tf.floor(low / 8), high], axis=-1)[..., : self.width]
        return scale * codes + offset
