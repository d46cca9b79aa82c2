"""Values and gradients beside those of TensorFlow's own ops."""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.problems import Problem, assert_close, dense


def assert_same_function(ours, theirs, arrays, upstream):
    results = []
    for function in (ours, theirs):
        tensors = [tf.constant(array) for array in arrays]
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            output = function(*tensors)
        results.append([output, *tape.gradient(output, tensors, tf.constant(upstream))])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, dense(expected))


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    return Problem.make(rng, 30, 11, rng.integers(1, 9, 25), tf.float64, combiner="mean")


@pytest.mark.parametrize("max_norm", [None, 3.1])
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embedding_lookup_sparse(problem, combiner, max_norm):
    ids = problem.arrange(problem.ids)
    options = {"combiner": combiner, "max_norm": max_norm}
    stock_options = {**options, "max_norm": max_norm and tf.constant(max_norm, tf.float64)}
    assert_same_function(
        lambda table, w: eb.embedding_bag(ids, table, ids.with_values(w), **options),
        lambda table, w: tf.nn.embedding_lookup_sparse(
            table, ids, ids.with_values(w), **stock_options
        ),
        [problem.table, problem.weights],
        problem.upstream,
    )


def test_gather_and_reduce_max(problem):
    ids = problem.arrange(problem.ids)
    assert_same_function(
        lambda table, w: eb.embedding_bag(ids, table, ids.with_values(w), "max"),
        lambda table, w: tf.math.segment_max(
            tf.gather(table, ids.values) * w[:, None], ids.value_rowids()
        ),
        [problem.table, problem.weights],
        problem.upstream,
    )


@pytest.mark.parametrize(
    ("combiner", "stock"),
    [
        ("sum", tf.sparse.segment_sum),
        ("mean", tf.sparse.segment_mean),
        ("sqrtn", tf.sparse.segment_sqrt_n),
    ],
)
def test_sparse_segment_reductions(problem, combiner, stock):
    segments = problem.arrange(problem.ids).value_rowids()
    assert_same_function(
        lambda data: eb.sparse_segment_combine(data, problem.ids, segments, combiner=combiner),
        lambda data: stock(data, problem.ids, segments),
        [problem.table],
        problem.upstream,
    )
