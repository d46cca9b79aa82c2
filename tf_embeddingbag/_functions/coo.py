"""A sparse tensor whose entries are dense blocks."""

import operator
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.choice import choose_backend
from tf_embeddingbag._backends.portable.sums import checks_of, spoiled_unless, widened
from tf_embeddingbag._backends.requests import Parts, Sums
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag._inputs.ids import as_ids
from tf_embeddingbag._inputs.tensors import require_dense


class CooTensor(tf.experimental.ExtensionType):
    """A tensor whose first axes are sparse, and whose other axes are dense.

    Entries may come in any order, and those at the same coordinates add up. The coordinates are
    checked when the tensor is used.

    >>> x = CooTensor([[2], [0], [2]], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [3, 2])
    >>> x.to_dense().numpy().tolist()
    [[3.0, 4.0], [0.0, 0.0], [6.0, 8.0]]

    Args:
        indices: Integer coordinates, `[entries, sparse_rank]`.
        values: Numbers, `[entries, *dense_axes]`.
        dense_shape: The sizes of the sparse axes, then of the dense ones.
        shape: What is known of `dense_shape` while a graph is traced, if that is no constant.
    """

    __name__ = "tf_embeddingbag.CooTensor"  # As SavedModels know it.

    indices: tf.Tensor
    values: tf.Tensor
    dense_shape: tf.Tensor
    shape: tf.TensorShape

    def __init__(self, indices: Any, values: Any, dense_shape: Any, shape: Any = None) -> None:
        self.indices, self.values, self.dense_shape = _as_parts(indices, values, dense_shape)
        known = tf.get_static_value(self.dense_shape)
        if known is not None and (known < 0).any():
            raise ValueError(f"dense_shape {known.tolist()} has a negative size.")
        stated = tf.TensorShape(None if known is None else known.tolist()).merge_with(shape)
        implied = tf.TensorShape([None] * self.sparse_rank).concatenate(self.values.shape[1:])
        if not stated.is_compatible_with(implied):
            raise ValueError(
                f"dense_shape {stated} must end in the dense axes of values, which has shape "
                f"{self.values.shape}."
            )
        self.shape = stated.merge_with(implied)

    class Spec:
        """For an `input_signature`: any number of entries."""

        def __init__(self, shape: Any, sparse_rank: int, dtype: tf.DType = tf.float32) -> None:
            self.shape = tf.TensorShape(shape)
            self.indices = tf.TensorSpec([None, sparse_rank], tf.int64)
            self.values = tf.TensorSpec([None, *self.shape[sparse_rank:]], dtype)
            self.dense_shape = tf.TensorSpec([self.shape.rank], tf.int64)

    @property
    def dtype(self) -> tf.DType:
        return self.values.dtype

    @property
    def sparse_rank(self) -> int:
        return int(self.indices.shape[1])

    @property
    def _parts(self) -> Parts:
        return Parts(self.indices, self.values, self.dense_shape)

    def _sum(self, axes: list[int], keepdims: bool = False) -> Sums:
        return choose_backend(self.values.device).sum_axes(self._parts, axes, keepdims)

    def with_values(self, values: Any) -> "CooTensor":
        """The same entries, with other values of the same shape."""
        return CooTensor(self.indices, values, self.dense_shape, self.shape)

    def coalesce(self) -> "CooTensor":
        """The same tensor with its entries in row-major order, and repeated ones added up."""
        sums = self._sum([])
        return CooTensor(sums.indices, sums.values, self.dense_shape, self.shape)

    def to_dense(self) -> tf.Tensor:
        sizes = self.dense_shape[: self.sparse_rank]
        # In floats, because the product of the sizes themselves could wrap around.
        is_small = tf.reduce_prod(tf.cast(tf.maximum(self.dense_shape, 1), tf.float64)) < 2.0**56
        too_large = Check(is_small, ["The tensor is too large to make dense:", self.dense_shape])
        checks = (*checks_of(self._parts), too_large)
        with asserting(checks):
            dense = tf.math.unsorted_segment_sum(
                widened(self.values), _flatten(self.indices, sizes), tf.reduce_prod(sizes)
            )
        dense = tf.cast(spoiled_unless(checks, dense), self.dtype)
        return tf.ensure_shape(tf.reshape(dense, self.dense_shape), self.shape)

    def to_sparse(self) -> tf.SparseTensor:
        """Coalesced, as TensorFlow's ops expect, with an entry for each element of each block."""
        x = self.coalesce()
        indices = x.indices
        if x.values.shape.rank > 1:
            inner = tf.where(tf.ones(x.dense_shape[x.sparse_rank :], tf.bool))
            outer = tf.repeat(indices, tf.shape(inner)[0], axis=0)
            indices = tf.concat([outer, tf.tile(inner, [tf.shape(indices)[0], 1])], axis=1)
        sparse = tf.SparseTensor(indices, tf.reshape(x.values, [-1]), x.dense_shape)
        sparse.set_shape(x.shape)
        return sparse

    @classmethod
    def from_sparse(cls, sparse: tf.SparseTensor, sparse_rank: int | None = None) -> "CooTensor":
        """Keeps the first `sparse_rank` axes sparse, by default all, and makes the others dense."""
        if not isinstance(sparse, tf.SparseTensor):
            raise TypeError(f"sparse must be a tf.SparseTensor, not a {type(sparse).__name__}.")
        x = cls(sparse.indices, sparse.values, sparse.dense_shape, sparse.shape)
        split = x.sparse_rank if sparse_rank is None else operator.index(sparse_rank)
        if not 0 <= split <= x.sparse_rank:
            raise ValueError(f"sparse_rank must be from 0 to {x.sparse_rank}, not {sparse_rank}.")
        if split == x.sparse_rank:
            return x
        outer, _, block_of = x._sum(list(range(split, x.sparse_rank)))
        blocks = cls(
            tf.concat([tf.cast(block_of, tf.int64)[:, None], x.indices[:, split:]], axis=1),
            x.values,
            tf.concat([tf.shape(outer, tf.int64)[:1], x.dense_shape[split:]], axis=0),
            [None, *x.shape[split:]],
        )
        return cls(outer, blocks.to_dense(), x.dense_shape, x.shape)


def _as_parts(indices: Any, values: Any, dense_shape: Any) -> Parts:
    """Converts them, and gives each its rank and `indices` its width."""
    indices, dense_shape = _as_int64(indices, "indices"), _as_int64(dense_shape, "dense_shape")
    values = tf.convert_to_tensor(values)
    if not values.dtype.is_numeric or values.dtype.is_quantized:
        raise TypeError(f"values must be numbers, not {values.dtype.name}.")

    found = f"They have the shapes {indices.shape}, {values.shape} and {dense_shape.shape}."
    if values.shape.rank is None or not dense_shape.shape.is_fully_defined():
        raise ValueError(
            "The rank of values and the length of dense_shape must be known while tracing: state "
            f"them in the input_signature or with tf.ensure_shape. {found}"
        )
    sparse_rank = dense_shape.shape.num_elements() - values.shape.rank + 1
    if indices.shape == [0] and sparse_rank >= 0:  # An empty list shows no width.
        indices = tf.zeros([0, sparse_rank], tf.int64)
    if not (
        values.shape.rank >= 1
        and dense_shape.shape.rank == 1
        and sparse_rank >= 0
        and indices.shape.is_compatible_with([values.shape[0], sparse_rank])
    ):
        raise ValueError(
            "A sparse tensor needs indices [entries, sparse_rank], values [entries, dense axes...] "
            f"and a dense_shape [rank]. {found}"
        )
    if not indices.shape[1:].is_fully_defined():
        indices = tf.ensure_shape(indices, [None, sparse_rank])
    return Parts(indices, values, dense_shape)


def _as_int64(value: Any, name: str) -> tf.Tensor:
    return tf.cast(require_dense(as_ids(value, name), name), tf.int64)


def _flatten(indices: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(indices * tf.math.cumprod(sizes, exclusive=True, reverse=True), axis=1)
