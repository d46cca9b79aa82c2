"""Small lookups whose right values are known, on every path."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import COMBINERS, T, dense, on_path

pytestmark = pytest.mark.simulated


def solve(path, ids, weights=None, table=T, **options):
    """The output, and the gradients of its sum for the table and the flat weights."""
    ids = tf.ragged.constant(ids, tf.int64)
    flat = (
        tf.ones_like(ids.values, tf.float32) if weights is None else tf.constant(weights, "float")
    )

    def run(table, flat):
        with tf.GradientTape() as tape:
            tape.watch([table, flat])
            output = eb.embedding_bag(ids, table, ids.with_values(flat), **options)
        return output, *tape.gradient(output, [table, flat])

    return [dense(result) for result in on_path(path, run)(tf.constant(table), flat)]


def test_the_gradient_of_mean(path):
    output, table_gradient, _ = solve(path, [[0, 1], [1, 3]], combiner="mean")
    assert_array_equal(output, [[2, 3], [5, 6]])
    assert_array_equal(table_gradient, [[0.5, 0.5], [1, 1], [0, 0], [0.5, 0.5]])


def test_empty_bags_anywhere(path):
    output, _, _ = solve(path, [[], [0], [], [1, 2], []], combiner="mean")
    assert_array_equal(output, [[0, 0], [1, 2], [0, 0], [4, 5], [0, 0]])


def test_trailing_empty_rows_of_a_sparse_tensor(path):
    output = on_path(path, eb.embedding_bag)(tf.SparseTensor([[1, 0]], [2], [3, 2]), T)
    assert_array_equal(output, [[0, 0], [5, 6], [0, 0]])


@pytest.mark.parametrize(
    ("combiner", "weights"), [("mean", [0, 0, 2]), ("sqrtn", [0, 0, 2]), ("mean", [1, -1, 2])]
)
def test_a_zero_divisor_gives_zeros_and_zero_gradients(path, combiner, weights):
    output, table_gradient, weights_gradient = solve(
        path, [[0, 1], [2]], weights, combiner=combiner
    )
    assert_array_equal(output, [[0, 0], [5, 6]])
    assert_array_equal(table_gradient, [[0, 0], [0, 0], [1, 1], [0, 0]])
    assert_array_equal(weights_gradient, [0, 0, 0])


def test_padding(path):
    output, table_gradient, _ = solve(
        path, [[1, 0, 3], [0, 0, 0]], combiner="mean", padding_index=0
    )
    assert_array_equal(output, [[5, 6], [0, 0]])
    assert_array_equal(table_gradient, [[0, 0], [0.5, 0.5], [0, 0], [0.5, 0.5]])


@pytest.mark.parametrize("combiner", COMBINERS)
def test_nan_in_a_padded_row_or_weight_reaches_nothing(path, combiner):
    table = np.float32([[np.nan, np.inf], [3, 4]])
    options = {"combiner": combiner, "padding_index": 0, "max_norm": 9.0}
    output, table_gradient, weights_gradient = solve(path, [[0, 1]], [np.nan, 1], table, **options)
    assert_array_equal(output, [[3, 4]])
    assert_array_equal(table_gradient, [[0, 0], [1, 1]])
    assert_array_equal(weights_gradient, [0, 7 if combiner in ("sum", "max") else 0])


def test_max_with_ties_nan_and_infinities(path):
    lowest = np.finfo(np.float32).min
    table = np.float32(
        [[1, 5, -np.inf, -np.inf], [np.nan, 5, -np.inf, lowest], [np.nan, 5, -np.inf, lowest]]
    )
    output, table_gradient, weights_gradient = solve(path, [[0, 1, 2]], None, table, combiner="MAX")
    assert_array_equal(output, [[np.nan, 5, -np.inf, lowest]])
    assert_array_equal(table_gradient, [[0, 1, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0]])
    assert_array_equal(weights_gradient, [-np.inf, np.nan, 0])


def test_max_norm_clips_what_is_read_and_spares_a_row_of_zeros(path):
    table = np.float32([[3, 4], [0, 0], [0.3, 0.4]])
    output, table_gradient, _ = solve(path, [[0], [1], [2]], table=table, max_norm=1)
    assert_allclose(output, [[0.6, 0.8], [0, 0], [0.3, 0.4]], rtol=1e-6)
    assert_allclose(table_gradient, [[0.032, -0.024], [1, 1], [1, 1]], rtol=1e-5)


def test_skipping_ids_outside_the_table(path):
    output, _, _ = solve(path, [[0, 4, -1], [2**40]], combiner="mean", out_of_range="skip")
    assert_array_equal(output, [[1, 2], [0, 0]])


def test_a_table_without_rows(path):
    output, table_gradient, _ = solve(path, [[-1], []], table=T[:0], padding_index=-1)
    assert_array_equal(output, [[0, 0], [0, 0]])
    assert table_gradient.shape == (0, 2)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_16_bit_tables_add_up_in_float32(path, dtype):
    table = np.ones([1, 1], dtype.as_numpy_dtype)
    output, table_gradient, _ = solve(path, [[0] * 4096], table=table)
    assert output == table_gradient == 4096
    output, _, _ = solve(path, [[0]], [70000], table, combiner="mean")
    assert output == 1


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([[0, 4]], r"indices\[0, 1\] = 4 is outside the table's rows \[0, 4\).*padding_index=4"),
        ([[-1]], r"indices\[0, 0\] = -1 is outside the table's rows \[0, 4\)"),
        ([[[0], [1]], [[2**32], [9]]], r"indices\[1, 0, 0\] = 4294967296 "),
        ([[0], [], [1, 7]], r"indices\[bag 2, entry 1\] = 7 "),
    ],
)
@pytest.mark.parametrize("width", [0, 2])
def test_an_id_outside_the_table(ids, message, width):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        eb.embedding_bag(ids, T[:, :width])
    with eb.portable(), pytest.raises(tf.errors.InvalidArgumentError, match="outside the table"):
        eb.embedding_bag(ids, T[:, :width])


def test_padding_does_not_hide_another_bad_id():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[0, 1\] = -2 "):
        eb.embedding_bag([[-1, -2]], T, padding_index=-1)
