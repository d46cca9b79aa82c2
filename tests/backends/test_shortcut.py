"""The short way of an eager lookup gives what the general way does, and keeps out of the rest."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import Problem, T, seeds
from tf_embeddingbag._backends.compiled import shortcut

pytestmark = [
    pytest.mark.every_version,
    pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="It is for the CPU."),
]
IDS = tf.constant([[0, 1], [3, 3]])


def takes(ids=IDS, params=None, weights=None, combiner="sum", padding=None):
    params = tf.constant(T) if params is None else params
    return shortcut.try_to_pool(ids, params, weights, combiner, padding) is not None


def test_it_has_the_bits_of_the_general_way():
    taken = 0
    for seed in seeds(300):
        problem = Problem.random(seed)
        table = (tf.Variable if problem.variable else tf.constant)(problem.table)
        ids, weights = problem.arrange(problem.ids), problem.weights
        weights = None if weights is None else problem.arrange(weights)
        options = problem.options | {"max_norm": None}
        if options["out_of_range"] == "error":
            taken += takes(ids, table, weights, options["combiner"], options["padding_index"])
        with tf.GradientTape():
            expected = eb.embedding_bag(ids, table, weights, **options)
        found = eb.embedding_bag(ids, table, weights, **options)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert found.numpy().tobytes() == expected.numpy().tobytes()
    assert taken > 50


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_it_takes_weights_in_16_bits(dtype):
    weights = tf.constant([[2, 0], [0.5, 1]], dtype)
    pooled = shortcut.try_to_pool(IDS, tf.cast(T, dtype), weights, "sum", None)
    assert_array_equal(tf.cast(pooled, tf.float32), [[2, 4], [10.5, 12]])


def test_integer_weights_are_not_taken_for_row_splits():
    pooled = eb.embedding_bag(tf.constant([0, 1]), tf.constant(T), tf.constant([0, 2], tf.int64))
    assert_array_equal(pooled, [6, 8])


@pytest.mark.parametrize(
    "scope",
    [tf.GradientTape, eb.portable, lambda: tf.Graph().as_default()],
    ids=["tape", "portable", "graph"],
)
def test_it_keeps_out_of_a_scope_that_wants_to_see_the_op(scope):
    table = tf.constant(T)
    assert takes(params=table)
    with scope():
        assert not takes(params=table)


def test_and_out_of_forward_mode():
    with tf.autodiff.ForwardAccumulator(table := tf.constant(T), tf.ones_like(T)) as accumulator:
        assert_array_equal(accumulator.jvp(eb.embedding_bag(IDS, table)), np.full([2, 2], 2))


def test_recomputing_finds_the_variable():
    table = tf.Variable(T)
    with tf.GradientTape() as tape:
        pooled = tf.recompute_grad(lambda x: x * eb.embedding_bag(IDS, table))(tf.constant(1.0))
    assert_array_equal(tf.convert_to_tensor(tape.gradient(pooled, table))[:, 0], [1, 1, 0, 2])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"indices": IDS + 1}, tf.errors.InvalidArgumentError, r"indices\[1, 0\] = 4 is outside"),
        ({"indices": tf.constant(1)}, ValueError, "at least one axis"),
        ({"weights": tf.ones([2])}, ValueError, "shape of indices"),
        ({"padding_index": True}, TypeError, "padding_index must be an integer"),
        ({"padding_index": 2**70}, ValueError, "64 bits"),
        ({"combiner": "median"}, ValueError, "combiner must be"),
        ({"params": tf.ones([4, 2, 2])}, ValueError, r"\[rows, width\]"),
    ],
)
def test_errors_are_those_of_the_general_way(arguments, error, message):
    with pytest.raises(error, match=message):
        eb.embedding_bag(**{"indices": IDS, "params": tf.constant(T), **arguments})
