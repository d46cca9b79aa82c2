"""Where an export's rows come from."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.portable.scans import Block
from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._backends.serving.recipe import current_recipe
from tf_embeddingbag._inputs.tensors import Matrix, accumulator_dtype


class Entries(NamedTuple):
    """The ids that count, as a vector in the order of their bags."""

    ids: tf.Tensor
    bag_of: tf.Tensor | None = None  # None if each is a bag of its own.
    bags: tf.Tensor | None = None  # Their number.
    weights: tf.Tensor | None = None
    column: tf.Tensor | None = None  # The ids as `[count, 1]`, if they came so.

    def select(self, is_wanted: tf.Tensor) -> "Entries":
        """Some of them, in the same bags and without weights."""
        places = tf.reshape(tf.where(is_wanted), [-1])
        if self.bag_of is None:
            return Entries(tf.gather(self.ids, places), places, tf.size(self.ids))
        return Entries(tf.gather(self.ids, places), tf.gather(self.bag_of, places), self.bags)

    def sum_from(self, matrix: tf.Tensor) -> tf.Tensor:
        """For each bag, the sum of the rows that its ids name. Both ops raise on a bad id."""
        if self.bag_of is None:  # `tf.gather` would wake other threads for a few rows.
            column = tf.expand_dims(self.ids, 1) if self.column is None else self.column
            return tf.gather_nd(matrix, column)
        return tf.sparse.segment_sum(matrix, self.ids, self.bag_of, num_segments=self.bags)

    def sum(self, rows: tf.Tensor) -> tf.Tensor:
        """The same from a row for each entry. `unsorted_segment_sum` is many times slower."""
        if self.bag_of is None:
            return rows
        sums = tf.math.segment_sum(rows, self.bag_of)
        return tf.pad(sums, [[0, self.bags - tf.shape(sums)[0]], [0, 0]])


class Source:
    dtype: tf.DType  # Of a result.
    width: int
    size: int | None = None  # Its rows, or None if every id is a key.

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """A row for each id, in the accumulator's type."""
        raise NotImplementedError

    def block(self, block: Block) -> tf.Tensor:
        return self.rows(block.ids())

    def sums(self, entries: Entries) -> tf.Tensor:
        return entries.sum(self.rows(entries.ids))

    def kind(self) -> Hashable:
        """Those of one kind go through `sums_of_all` together."""
        return None

    @staticmethod
    def sums_of_all(sources: Sequence[Any], entries: Sequence[Entries]) -> list[tf.Tensor]:
        return [source.sums(own) for source, own in zip(sources, entries, strict=True)]


class Floats(Source):
    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self.dtype = readable(matrix), matrix.dtype
        self.size, self.width = matrix.shape

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._matrix, ids), accumulator_dtype(self.dtype))

    def block(self, block: Block) -> tf.Tensor:
        return tf.cast(block.of(self._matrix), accumulator_dtype(self.dtype))

    def sums(self, entries: Entries) -> tf.Tensor:
        if self.dtype.size < 4 or isinstance(self._matrix, tf.Variable):
            return super().sums(entries)
        return entries.sum_from(self._matrix)


class Codes(Source):
    def __init__(self, packed: Matrix, layout: RowLayout) -> None:
        self._packed, self._row_layout = readable(packed), layout
        stand_in = current_recipe().stand_in
        self._floats = stand_in and stand_in(packed, slice(-8, None))
        self.dtype, self.size, self.width = tf.float32, packed.shape[0], layout.width

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        packed = tf.gather(self._packed, ids)
        if self._floats is None:
            return self._row_layout.unpack(packed)
        floats = tf.gather(self._floats, ids)  # ONNX cannot read bytes as floats.
        return self._row_layout.decode(packed, floats[..., :1], floats[..., 1:])


def readable(table: Matrix) -> Matrix:
    """For `tf.gather`."""
    own = current_recipe()
    if not isinstance(table, tf.Variable) or own.by_handle:
        return table
    return own.stand_in(table, None) if own.stand_in else tf.convert_to_tensor(table)
