"""Sums of sparse tensors."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._functions.coo import CooTensor


def sparse_sum(
    x: tf.SparseTensor | CooTensor, axis: Any = None, keepdims: bool = False
) -> tf.Tensor | tf.SparseTensor | CooTensor:
    """Sums a sparse tensor over some axes, in time and memory that follow its entries.

    >>> x = tf.SparseTensor([[0, 0], [0, 2], [2, 1]], [1.0, 2.0, 3.0], [3, 4])
    >>> rows = sparse_sum(x, axis=1)
    >>> rows.indices.numpy().tolist(), rows.values.numpy().tolist()
    ([[0], [2]], [3.0, 3.0])

    Args:
        x: A `tf.SparseTensor` or a `CooTensor`. Its entries may be unsorted or repeated.
        axis: An axis or a list of axes, sparse or dense, negative ones counting from the end. By
            default, all.
        keepdims: Whether the summed axes stay, with size 1.

    Returns:
        A dense tensor if every sparse axis is summed, and otherwise a coalesced tensor of the type
        of `x`. Either has a gradient with respect to `x.values`.

    Raises:
        tf.errors.InvalidArgumentError: A coordinate is outside the shape.
        ValueError: An axis is outside the tensor, or the result would be sparse under XLA.
    """
    if not isinstance(x, (tf.SparseTensor, CooTensor)):
        raise TypeError(f"x must be a tf.SparseTensor or a CooTensor, not a {type(x).__name__}.")
    with tf.name_scope("sparse_sum"):
        coo = x if isinstance(x, CooTensor) else CooTensor.from_sparse(x)
        axes = _as_axes(axis, coo.shape.rank)
        sums = coo._sum(axes, bool(keepdims))
        if set(range(coo.sparse_rank)) <= set(axes):
            dense = tf.squeeze(sums.values, axis=0)
            return dense[(None,) * coo.sparse_rank + (...,)] if keepdims else dense

        dense_shape, shape = _shape_of_sum(coo, axes, keepdims)
        if isinstance(x, CooTensor):
            return CooTensor(sums.indices, sums.values, dense_shape, shape)
        sparse = tf.SparseTensor(sums.indices, sums.values, dense_shape)
        sparse.set_shape(shape)
        return sparse


def _as_axes(axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    if tf.is_tensor(axis):
        axis = tf.get_static_value(axis)
        if axis is None:
            raise TypeError("axis must be a constant: the type of the result depends on it.")
    axes: list[int] = []
    for given in axis if np.ndim(axis) > 0 else [np.asarray(axis).item()]:
        if isinstance(given, bool) or not isinstance(given, numbers.Integral):
            raise TypeError(f"axis must be an integer or a list of integers, not {axis!r}.")
        if not -rank <= int(given) < rank:
            raise ValueError(f"Axis {given} is outside the axes of x, [{-rank}, {rank}).")
        if int(given) % rank in axes:
            raise ValueError(f"Axis {int(given) % rank} is named twice in {axis}.")
        axes.append(int(given) % rank)
    return axes


def _shape_of_sum(
    x: CooTensor, axes: list[int], keepdims: bool
) -> tuple[tf.Tensor, list[int | None]]:
    """As a tensor, and as far as it is known."""
    remaining = [axis for axis in range(x.shape.rank) if keepdims or axis not in axes]
    shape = [1 if axis in axes else x.shape[axis] for axis in remaining]
    sizes = [x.dense_shape[a] if n is None else n for a, n in zip(remaining, shape, strict=True)]
    return tf.convert_to_tensor(sizes, tf.int64), shape
