"""Where an export's rows come from."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._backends.serving.recipe import Recipe, recipe
from tf_embeddingbag._inputs.tensors import Matrix, accumulator_dtype


class Entries(NamedTuple):
    """The ids that count, as a vector in the order of their bags."""

    ids: tf.Tensor
    bag_of: tf.Tensor | None = None  # None if each is a bag of its own.
    bags: tf.Tensor | None = None  # Their number.
    weights: tf.Tensor | None = None

    def select(self, is_wanted: tf.Tensor) -> "Entries":
        """Some of them, in the same bags and without weights."""
        places = tf.reshape(tf.where(is_wanted), [-1])
        if self.bag_of is None:
            return Entries(tf.gather(self.ids, places), places, tf.size(self.ids))
        return Entries(tf.gather(self.ids, places), tf.gather(self.bag_of, places), self.bags)

    def sum_from(self, matrix: tf.Tensor) -> tf.Tensor:
        """For each bag, the sum of the rows that its ids name. Both ops raise on a bad id."""
        if self.bag_of is None:
            return tf.gather(matrix, self.ids)
        return tf.sparse.segment_sum(matrix, self.ids, self.bag_of, num_segments=self.bags)

    def sum(self, rows: tf.Tensor) -> tf.Tensor:
        """The same from a row for each entry. `unsorted_segment_sum` takes three times as long."""
        if self.bag_of is None:
            return rows
        return self._replace(ids=tf.range(tf.size(self.ids))).sum_from(rows)


class Source:
    dtype: tf.DType  # Of a result.
    width: int
    size: int | None = None  # Its rows, or None if every id is a key.

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """A row for each id, in the accumulator's type."""
        raise NotImplementedError

    def sums(self, entries: Entries) -> tf.Tensor:
        return entries.sum(self.rows(entries.ids))

    def kind(self) -> Hashable:
        """Those of one kind go through `sums_of_all` together."""
        return type(self)

    @staticmethod
    def sums_of_all(sources: Sequence[Any], entries: Sequence[Entries]) -> list[tf.Tensor]:
        return [source.sums(own) for source, own in zip(sources, entries, strict=True)]


class Floats(Source):
    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self.dtype = matrix, matrix.dtype
        self.size, self.width = matrix.shape

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(readable(self._matrix), ids), accumulator_dtype(self.dtype))

    def sums(self, entries: Entries) -> tf.Tensor:
        if self.dtype.size < 4 or isinstance(matrix := readable(self._matrix), tf.Variable):
            return super().sums(entries)
        return entries.sum_from(matrix)


class Codes(Source):
    def __init__(self, packed: Matrix, layout: RowLayout) -> None:
        self._packed, self._layout = packed, layout
        self.dtype, self.size, self.width = tf.float32, packed.shape[0], layout.width

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        if (stand_in := _recipe().stand_in) is None:
            return self._layout.unpack(tf.gather(readable(self._packed), ids))
        codes = tf.gather(stand_in(self._packed, None), ids)
        return self._layout.unpack(codes, tf.gather(stand_in(self._packed, slice(-8, None)), ids))


def readable(table: Matrix) -> Matrix:
    """For `tf.gather`."""
    own = _recipe()
    if not isinstance(table, tf.Variable) or own.by_handle:
        return table
    return own.stand_in(table, None) if own.stand_in else tf.convert_to_tensor(table)


def _recipe() -> Recipe:
    return recipe.get() or Recipe()
