"""Random sparse sums, and what they mean in float64 NumPy."""

import dataclasses

import numpy as np
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import DTYPES, assert_close, on_path


@dataclasses.dataclass
class CooProblem:
    indices: np.ndarray
    values: np.ndarray
    shape: list
    axes: list
    keepdims: bool = False

    @classmethod
    def make(cls, rng, entries, sparse, dense, axes, dtype=tf.float32, ordered=False):
        """Coordinates come from a small pool for each axis, so that they repeat in any shape."""
        pools = [rng.integers(0, size, 1 + int(entries**0.7)) for size in sparse]
        indices = np.array([rng.choice(pool, entries) for pool in pools], np.int64)
        indices = indices.reshape(len(sparse), entries).T
        if ordered and sparse:
            indices = indices[np.lexsort(indices.T[::-1])]
        values = rng.normal(size=[entries, *dense]).astype(dtype.as_numpy_dtype)
        return cls(indices, values, [*sparse, *dense], axes)

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        sparse = [pick(1, 2, 5, 1000, 2**31, 2**63 - 1) for _ in range(pick(0, 1, 2, 2, 3, 3, 5))]
        dense = [pick(0, 1, 2, 2, 3, 3, 7, 20) for _ in range(pick(0, 0, 1, 2, 3))]
        rank = len(sparse) + len(dense)
        axes = [int(a) - pick(0, rank) for a in rng.permutation(rank) if rng.random() < 0.45]
        entries = pick(0, 1, 2, 9, 40, 300)
        problem = cls.make(rng, entries, sparse, dense, axes, pick(*DTYPES), pick(True, False))
        problem.keepdims = pick(False, False, True)
        return problem

    def expected(self):
        """Returns the groups' indices and sums, an upstream gradient, and the values' gradient."""
        sparse_rank = self.indices.shape[1]
        summed = np.isin(np.arange(len(self.shape)), np.mod(self.axes, max(len(self.shape), 1)))
        keys = self.indices * ~summed[:sparse_rank]
        if summed[:sparse_rank].all():
            indices, group_of = np.zeros([1, sparse_rank], np.int64), np.zeros(len(keys), int)
        else:
            indices, group_of = np.unique(keys, axis=0, return_inverse=True)
        dense_axes = tuple(1 + np.flatnonzero(summed[sparse_rank:]))
        rows = self.values.astype(np.float64).sum(dense_axes, keepdims=True)
        sums = np.zeros([len(indices), *rows.shape[1:]])
        np.add.at(sums, group_of, rows)
        upstream = np.random.default_rng(0).normal(size=sums.shape).astype(self.values.dtype)
        gradient = np.broadcast_to(upstream[group_of], self.values.shape).astype(np.float64)
        if not self.keepdims:
            indices, sums = indices[:, ~summed[:sparse_rank]], sums.squeeze(dense_axes)
        return indices, sums, upstream.reshape(sums.shape), gradient

    def solve(self, upstream, path="native"):
        def run(indices, values):
            with tf.GradientTape() as tape:
                tape.watch(values)
                x = eb.CooTensor(indices, values, self.shape)
                result = eb.sparse_sum(x, self.axes, self.keepdims)
            sums = result.values if isinstance(result, eb.CooTensor) else result
            shaped = upstream if isinstance(result, eb.CooTensor) else upstream.reshape(sums.shape)
            return result, tape.gradient(sums, values, tf.constant(shaped))

        return on_path(path, run)(tf.constant(self.indices), tf.constant(self.values))

    def check(self, path="native"):
        indices, sums, upstream, expected_gradient = self.expected()
        result, gradient = self.solve(upstream, path)
        axes = [axis % len(self.shape) for axis in self.axes]
        shape = [1 if a in axes else n for a, n in enumerate(self.shape)]
        shape = [n for a, n in enumerate(shape) if self.keepdims or a not in axes]
        assert result.shape.as_list() == shape
        assert result.dtype == gradient.dtype == self.values.dtype
        if set(range(self.indices.shape[1])) <= set(axes):
            assert_close(tf.reshape(result, [-1]), sums.ravel())
        else:
            assert_array_equal(result.indices, indices, strict=True)
            assert result.dense_shape.numpy().tolist() == shape
            assert_close(result.values, sums)
        assert_array_equal(gradient.numpy().astype(np.float64), expected_gradient, strict=True)
