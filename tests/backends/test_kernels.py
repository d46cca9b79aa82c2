"""The kernels against the reference. test_machines.py repeats this on every SIMD target."""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.problems import COMBINERS, DTYPES, Problem, assert_close, dense, seeds

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)


def test_random_lookups():
    for seed in seeds(400):
        Problem.random(seed).check()


@every_dtype
@pytest.mark.parametrize("combiner", ["mean", "max"])
def test_every_way_to_cut_a_row_into_vectors(combiner, dtype):
    rng = np.random.default_rng(1)
    for width in [*range(1, 34), *range(41, 290, 8), 256, 512, 513, 1031]:
        Problem.make(rng, 7, width, [3, 0, 5], dtype, combiner=combiner).check()


@pytest.mark.parametrize("max_norm", [None, 2.0])
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.bfloat16], ids=lambda d: d.name)
@pytest.mark.parametrize("combiner", COMBINERS)
def test_bags_and_rows_that_span_several_tasks(combiner, dtype, max_norm):
    rng = np.random.default_rng(2)
    lengths = [2047, 0, 2048, 2049, *rng.integers(0, 4, 1500), 9000]
    options = {"combiner": combiner, "max_norm": max_norm, "padding_index": -1}
    problem = Problem.make(rng, 50, 5, lengths, dtype, **options)
    problem.ids[rng.random(len(problem.ids)) < 0.4] = 3
    problem.ids[-9000:-6000] = problem.ids[-3000:] = -1  # Whole pieces of nothing but padding.
    problem.variable = max_norm is None
    problem.check()


@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_a_narrow_table_that_is_small_beside_the_batch(width, variable):
    rng = np.random.default_rng(5)
    lengths = rng.integers(0, 80, 1000)
    problem = Problem.make(rng, 30000, width, lengths, combiner="sqrtn", padding_index=5)
    problem.ids[::3] = rng.integers(4, 7, len(problem.ids[::3]))
    problem.variable = variable
    problem.check()


@pytest.mark.parametrize("width", [1, 16])
def test_a_hot_row_and_a_long_bag_keep_their_accuracy(width):
    table, ids = tf.fill([1, width], 0.1), tf.zeros([1, 3_000_000], tf.int32)
    with tf.GradientTape() as tape:
        tape.watch(table)
        output = eb.embedding_bag(ids, table)
    # One running sum in float32 would be off by 1%.
    np.testing.assert_allclose([output, tape.gradient(output, table, table)], 3e5, rtol=1e-4)


@pytest.mark.parametrize("rows", [2, 2**11 + 1, 2**22 + 1])
def test_grouping_by_keys_of_any_size(rows):
    problem = Problem.make(np.random.default_rng(3), rows, 1, [400] * 100, tf.float16)
    problem.ids[:2] = rows - 1, 0
    problem.variable = True
    problem.check()


def test_rows_beyond_32_bits():
    table = tf.Variable(tf.zeros([2**40, 0]))
    ids = [2**40 - 1, 5, 2**32 + 5, 5, 2**32]
    with tf.GradientTape() as tape:
        output = eb.embedding_bag([ids], table)
    assert tape.gradient(output, table).indices.numpy().tolist() == sorted(set(ids))


def tiled_problem(dtype, **options):
    """A table just large enough, and used just often enough, for the forward pass to be tiled."""
    rng = np.random.default_rng(4)
    rows, width = 8300, 8192 // dtype.size + 3
    problem = Problem.make(rng, 64, width, rng.integers(0, 200, 520), dtype, **options)
    problem.table = problem.table[rng.integers(0, 64, rows)]
    problem.ids = rng.integers(0, rows, len(problem.ids))
    return problem


@every_dtype
@pytest.mark.parametrize("combiner", ["sum", "mean"])
def test_a_large_table_whose_rows_are_reused(combiner, dtype):
    problem = tiled_problem(dtype, combiner=combiner, padding_index=-1)
    problem.ids[::20] = -1
    # Only these columns have an upstream gradient, so that the reference needs no others.
    columns = np.r_[0:40, 500:510, -40:0]
    problem.upstream[:, 40:500] = problem.upstream[:, 510:-40] = 0
    output, table_gradient, weights_gradient = problem.solve()

    problem.table, problem.upstream = problem.table[:, columns], problem.upstream[:, columns]
    expected = problem.expected()
    assert_close(tf.constant(output.numpy()[:, columns]), expected[0])
    assert_close(tf.constant(table_gradient.numpy()[:, columns]), expected[1])
    assert_close(weights_gradient, expected[2])


def test_more_bags_than_are_tiled_at_a_time():
    rng = np.random.default_rng(6)
    table = np.tile(rng.standard_normal((2**17, 4), np.float32), 32)
    ids = rng.integers(0, len(table), (2**16 + 501, 20))
    expected = table[:, :4].astype(np.float64)[ids].mean(axis=1)
    assert_close(eb.embedding_bag(ids, table, combiner="mean")[:, -4:], expected)


def test_tiled_forward_pass_reports_a_bad_id():
    problem = tiled_problem(tf.float32)
    problem.ids[-1] = 8300
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"= 8300 is outside"):
        problem.solve()


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
def test_every_16_bit_value_is_read_and_rounded_as_numpy_does(dtype, width):
    table = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype).reshape(-1, width)
    ids = np.arange(len(table))[:, None]
    for weight in np.float32([1, 1.5, 0.3, 1.0004883]):
        output = eb.embedding_bag(ids, table, np.full(ids.shape, weight))
        with np.errstate(all="ignore"):
            wide = table.astype(np.float32)
            exact = wide * weight
            expected = exact.astype(table.dtype).astype(np.float64)
        # TensorFlow flushes float32's denormals to zero.
        normal = ~(np.minimum(np.abs(wide), np.abs(exact)) < np.finfo(np.float32).tiny)
        np.testing.assert_array_equal(dense(output)[normal], expected[normal])


@every_dtype
@pytest.mark.parametrize("length", [3, 5000])
def test_max_keeps_the_first_nan_and_the_first_of_a_tie(dtype, length):
    rows = [[1, 5, -np.inf, 0], [np.nan, 5, -np.inf, 1], [np.nan, 5, -np.inf, np.inf]]
    table = tf.constant(np.tile(rows, 5), dtype)
    with tf.GradientTape() as tape:
        tape.watch(table)
        output = eb.embedding_bag([np.arange(length) * 3 // length], table, combiner="max")
    np.testing.assert_array_equal(dense(output), np.tile([[np.nan, 5, -np.inf, np.inf]], 5))
    winners = np.tile([[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], 5)
    np.testing.assert_array_equal(dense(tape.gradient(output, table)), winners)
