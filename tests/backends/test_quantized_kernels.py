"""Quantized rows and their lookups, against a decoder written from the documented layout."""

import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import COMBINERS, Problem, assert_close, on_path
from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._framework.library import ops
from tf_embeddingbag._tables.fixed import QuantizedTable

pytestmark = pytest.mark.simulated

both_sizes = pytest.mark.parametrize("bits", [8, 4])


def decode(packed, bits, width):
    """In float64."""
    codes = packed[:, :width].astype(np.int64)
    if bits == 4:
        pairs = packed[:, : (width + 1) // 2].view(np.uint8).astype(np.int64)
        codes = (np.hstack([pairs % 16, pairs // 16])[:, :width] + 8) % 16 - 8
    scale, offset = packed[:, -8:].copy().view("<f4").astype(np.float64).T
    return scale[:, None] * codes + offset[:, None]


def solve(problem, bits, path="native"):
    """Returns the output and any gradient of the weights, and the values that were stored."""
    layout = RowLayout(bits, problem.table.shape[1])
    packed = layout.pack(problem.table)
    stored = (tf.Variable if problem.variable else tf.constant)(packed)

    def run(ids, weights):
        table = QuantizedTable(stored, layout)
        if weights is None:
            return [eb.embedding_bag(problem.arrange(ids), table, **problem.options)]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            arranged = problem.arrange(weights)
            output = eb.embedding_bag(problem.arrange(ids), table, arranged, **problem.options)
        return [output, tape.gradient(output, weights, tf.cast(problem.upstream, tf.float32))]

    weights = None if problem.weights is None else tf.cast(problem.weights, tf.float32)
    wrapped = tf.function(run, autograph=False) if path == "graph" else on_path(path, run)
    return wrapped(tf.constant(problem.ids), weights), decode(packed, bits, layout.width)


def check(problem, bits, path="native"):
    results, stored = solve(problem, bits, path)
    output, _, weights_gradient = dataclasses.replace(problem, table=stored).expected()
    for actual, expected in zip(results, [output, weights_gradient], strict=False):
        assert actual.dtype == tf.float32
        assert_close(actual, expected)


@both_sizes
@pytest.mark.parametrize(
    ("path", "count"), [("native", 40), ("portable", 15), ("graph", 3), ("xla", 2)]
)
@pytest.mark.unsimulated
def test_random_lookups(bits, path, count):
    problems = (Problem.random(7000 + 100 * bits + seed) for seed in range(100))
    for problem in [problem for problem in problems if problem.table.shape[1] > 0][:count]:
        check(problem, bits, path)


@both_sizes
def test_every_width(bits):
    rng = np.random.default_rng(0)
    for width in [*range(1, 70), 127, 128, 129, 255, 256, 257, 300, 515]:
        for combiner in ("mean", "max"):
            problem = Problem.make(rng, 7, width, [3, 0, 9], weighted=False, combiner=combiner)
            check(problem, bits)


@both_sizes
@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.unsimulated
def test_long_bags_in_a_table_beyond_the_cache(bits, combiner):
    rng = np.random.default_rng(0)
    lengths = [5000, *rng.integers(0, 40, 150), 2049]
    check(Problem.make(rng, 20_000, 40, lengths, combiner=combiner, padding_index=3), bits)


@both_sizes
def test_the_error_bound(bits):
    rng = np.random.default_rng(0)
    spreads, centres = 10 ** rng.uniform(-20, 20, [2, 3000, 1])
    table = (spreads * rng.normal(size=[3000, 33]) + centres * (centres < 1e6 * spreads)).astype(
        "f"
    )
    table[0] = np.linspace(-3e38, 3e38, 33)
    layout = RowLayout(bits, 33)
    values = table.astype(np.float64)
    half_step = np.ptp(values, axis=1, keepdims=True) / (2 * (2**bits - 1))
    allowed = half_step + 2**-22 * np.abs(values).max(axis=1, keepdims=True)
    stored = QuantizedTable(tf.constant(layout.pack(table)), layout)
    for read in (eb.embedding_bag(np.arange(3000)[:, None], stored), layout.unpack(stored.rows)):
        assert np.all(np.abs(read.numpy() - values) <= allowed)


@both_sizes
def test_a_row_of_equal_values_is_exact(bits):
    table = np.repeat(np.float32([[0], [0.1], [-3e38]]), 5, axis=1)
    assert_array_equal(decode(RowLayout(bits, 5).pack(table), bits, 5), table)


def test_the_stored_bytes():
    tail = list(np.float32([0.5, 4]).view(np.int8))
    assert RowLayout(4, 3).pack(np.float32([[0, 7.5, 4.5]])).tolist() == [[0x18, 7, 0, 0, *tail]]
    row = np.float32([[-60, 67.5, 4.5]])
    assert RowLayout(8, 3).pack(row).tolist() == [[-128, 127, 1, 0, *tail]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": [2]}, "bits must be 8 or 4"),
        ({"bits": [8, 8]}, "a value for each of the 1 tables"),
        ({"width": [0]}, "width must be"),
        ({"width": [2**62]}, "width must be"),
        ({"width": [5]}, "takes 16 bytes"),
        ({"layout_version": 2}, "layout version 2"),
        ({"params": [tf.zeros([12], tf.int8)]}, r"rows have shape \[\]"),
        ({"indices": [[[0, 3]]]}, r"indices\[0, 1\] = 3 is outside the table's rows \[0, 3\)"),
        ({"indices": [[[-1]]], "combiner": ["max"]}, "is outside the table's rows"),
        ({"indices": [[0]], "ragged": [True], "row_splits": [[0, 2]]}, "row_splits must end"),
        ({"weighted": [True]}, "weights must have the shape"),
    ],
)
def test_the_raw_op_checks_everything(change, message):
    arguments = {"params": [tf.zeros([3, 12], tf.int8)], "indices": [[[0]]], "row_splits": [0]}
    arguments |= {"weights": [0.0], "max_norm": [math.inf]}
    arguments |= {"bits": [8], "width": [4], "layout_version": 1}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.quantized_embedding_bag(**{**arguments, **change})


def test_the_raw_op_refuses_a_variable_of_floats():
    table = tf.Variable(tf.zeros([3, 12]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds float, but int8"):
        ops.resource_quantized_embedding_bag(
            [table.handle], [[[0]]], [0], [0.0], [math.inf], bits=[8], width=[4], layout_version=1
        )
