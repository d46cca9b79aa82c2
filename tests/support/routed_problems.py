"""Random routed matmuls, and what they mean in float64 NumPy."""

import dataclasses

import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.problems import DTYPES, assert_close, on_path


@dataclasses.dataclass
class RoutedProblem:
    x: np.ndarray
    weights: np.ndarray
    routes: np.ndarray
    bias: np.ndarray | None
    upstream: np.ndarray

    @classmethod
    def make(cls, rng, leading, num_routes, width, units, dtype=tf.float32, skewed=False):
        def normal(*shape):
            return rng.normal(size=shape).astype(dtype.as_numpy_dtype)

        ranks = rng.zipf(1.5, leading) if skewed else rng.integers(0, num_routes, leading)
        return cls(
            x=normal(*leading, width),
            weights=normal(num_routes, width, units),
            routes=np.asarray(rng.permutation(num_routes)[ranks % num_routes]),
            bias=normal(num_routes, units),
            upstream=normal(*leading, units),
        )

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        leading = pick([], [0], [1], [7], [50], [400], [3, 0], [4, 9], [2, 3, 5])
        width, units = (pick(0, 1, 2, 16, 256, 257, *rng.integers(3, 70, 6)) for _ in range(2))
        num_routes = pick(1, 2, 5, 5, 3000 if width * units < 300 else 20)
        problem = cls.make(rng, leading, num_routes, width, units, pick(*DTYPES), pick(True, False))
        problem.routes = problem.routes.astype(pick(np.int32, np.int64))
        problem.bias = pick(problem.bias, None)
        return problem

    def expected(self):
        """Returns the output, and the gradients of x, the weights and any bias."""
        x, weights, upstream = (a.astype(np.float64) for a in (self.x, self.weights, self.upstream))
        bias = np.zeros(weights.shape[::2]) if self.bias is None else self.bias.astype(np.float64)
        output, dx, dweights, dbias = map(np.zeros_like, (upstream, x, weights, bias))
        for route in np.unique(self.routes):
            at = self.routes == route
            output[at] = x[at] @ weights[route] + bias[route]
            dx[at] = upstream[at] @ weights[route].T
            dweights[route] = x[at].T @ upstream[at]
            dbias[route] = upstream[at].sum(0)
        return [output, dx, dweights] + ([] if self.bias is None else [dbias])

    def solve(self, path="native"):
        def run(routes, upstream, *sources):
            with tf.GradientTape() as tape:
                tape.watch(sources)
                output = eb.routed_matmul(*sources[:2], routes, *sources[2:])
            return [output, *tape.gradient(output, sources, upstream)]

        arrays = (self.routes, self.upstream, self.x, self.weights, self.bias)
        return on_path(path, run)(*(tf.constant(a) for a in arrays if a is not None))

    def check(self, path="native"):
        for actual, expected in zip(self.solve(path), self.expected(), strict=True):
            assert isinstance(actual, tf.Tensor)
            assert actual.dtype == self.x.dtype
            assert_close(actual, expected)
