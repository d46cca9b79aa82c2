"""Second derivatives, forward mode and `tf.vectorized_map`, against the portable path."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table
from tests.support.problems import COMBINERS, T, dense, on_path

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=[6, 3]), RNG.uniform(0.5, 2, [2, 2, 4])
IDS = tf.constant([[[0, 5, 5, -1], [-1] * 4], [[2, 1, 0, 3], [3, -1, 1, 1]]], tf.int64)


def make(kind):
    """The table, and what stands for it in a gradient."""
    if kind == "dynamic":
        table = make_table(3, dtype="float64")
        table.upsert(range(6), ROWS)
        return table, table.anchor.value
    table = tf.Variable(ROWS) if kind == "variable" else tf.constant(ROWS)
    return table, table


def as_matrix(gradient):
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, 6)
    return gradient


def pool(table, weights, options, ids=IDS):
    if options.get("ragged"):
        ids, weights = (tf.RaggedTensor.from_tensor(each[1], [4, 3]) for each in (ids, weights))
    options = {name: value for name, value in options.items() if name != "ragged"}
    return eb.embedding_bag(ids, table, weights, padding_index=-1, **options)


OPTIONS = [
    *({"combiner": combiner} for combiner in COMBINERS),
    {"combiner": "mean", "max_norm": 1.5, "ragged": True},
]
each_case = pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda options: "-".join(map(str, options.values()))
)


@each_case
@pytest.mark.parametrize("kind", ["tensor", "variable", "dynamic"])
@pytest.mark.parametrize("is_traced", [False, True])
def test_second_derivatives(kind, options, is_traced):
    def derivatives(table, source):
        weights = tf.constant(WEIGHTS)
        with tf.GradientTape() as outer:
            outer.watch([source, weights])
            with tf.GradientTape() as inner:
                inner.watch([source, weights])
                loss = tf.reduce_sum(tf.sin(pool(table, weights, options)))
            of_table, of_weights = inner.gradient(loss, [source, weights])
            penalty = tf.reduce_sum(tf.sin(as_matrix(of_table) + ROWS)) + tf.reduce_sum(
                of_weights**3
            )
        return list(map(as_matrix, outer.gradient(penalty, [source, weights])))

    table, source = make(kind)
    run = (
        tf.function(lambda: derivatives(table, source))
        if is_traced
        else lambda: derivatives(table, source)
    )
    for ours, expected in zip(
        run(), on_path("portable", derivatives)(*make("tensor")), strict=True
    ):
        assert_allclose(ours, expected, rtol=1e-9, atol=1e-12)


@each_case
@pytest.mark.parametrize("kind", ["tensor", "variable", "dynamic"])
def test_forward_mode(kind, options):
    def tangent(table, source):
        weights = tf.constant(WEIGHTS)
        primals, tangents = [weights, source], [tf.cos(weights), tf.cos(ROWS)]
        count = 1 if kind == "dynamic" else 2
        with tf.autodiff.ForwardAccumulator(primals[:count], tangents[:count]) as accumulator:
            output = pool(table, weights, options)
        return accumulator.jvp(output)

    expected = on_path("portable", tangent)(*make("tensor"))
    assert_allclose(tangent(*make(kind)), expected, rtol=1e-9, atol=1e-12)


def test_forward_mode_in_the_weights_of_a_quantized_table():
    layer, weights = eb.EmbeddingBag(4, 2, weights=T), tf.ones([1, 2])
    layer.quantize("int8")
    with tf.autodiff.ForwardAccumulator(weights, tf.constant([[1.0, 2.0]])) as accumulator:
        output = layer([[0, 2]], weights)
    assert_allclose(accumulator.jvp(output), [[11, 14]], rtol=1e-6)


@pytest.mark.parametrize("combiner", ["mean", "max"])
@pytest.mark.parametrize("kind", ["tensor", "variable"])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_gradients_for_each_example_are_those_of_a_loop(kind, combiner, is_ragged):
    table, source = make(kind)

    def gradients(example):
        ids, weights = example
        with tf.GradientTape() as tape:
            tape.watch([source, weights])
            pair = [
                tf.RaggedTensor.from_row_splits(tf.reshape(each, [-1]), [0, 3, 8])
                if is_ragged
                else each
                for each in (ids, weights)
            ]
            output = tf.sin(eb.embedding_bag(pair[0], table, pair[1], combiner, padding_index=-1))
        return [output, *tape.gradient(output, [source, weights])]

    examples = (IDS, tf.constant(WEIGHTS))
    together = tf.vectorized_map(gradients, examples)
    for i in range(2):
        for stacked, alone in zip(together, gradients([each[i] for each in examples]), strict=True):
            assert_allclose(stacked[i], dense(alone), rtol=1e-12)


def test_each_example_of_a_sum():
    table = tf.Variable(T)

    def gradient(bag):
        with tf.GradientTape() as tape:
            output = tf.reduce_sum(eb.embedding_bag(bag, table))
        return tape.gradient(output, table)

    expected = [[[1, 1], [1, 1], [0, 0], [0, 0]], [[0, 0], [2, 2], [0, 0], [0, 0]]]
    assert_array_equal(tf.vectorized_map(gradient, tf.constant([[0, 1], [1, 1]])), expected)
