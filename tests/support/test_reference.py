"""The reference's own gradients, against finite differences."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.support.problems import COMBINERS, Problem


@pytest.mark.parametrize("max_norm", [None, 1.5])
@pytest.mark.parametrize("combiner", COMBINERS)
def test_gradients_match_finite_differences(combiner, max_norm):
    rng = np.random.default_rng(0)
    options = {"combiner": combiner, "max_norm": max_norm, "padding_index": 1}
    problem = Problem.make(rng, 6, 3, [4, 0, 1, 7], tf.float64, **options)
    _, *gradients = problem.expected()

    for name, gradient in zip(["table", "weights"], gradients, strict=True):
        step = 1e-6 * rng.normal(size=gradient.shape)
        above, below = (
            dataclasses.replace(problem, **{name: getattr(problem, name) + shift}).expected()[0]
            for shift in (step, -step)
        )
        change = np.sum((above - below) * problem.upstream) / 2
        np.testing.assert_allclose(np.sum(gradient * step), change, rtol=1e-6)
