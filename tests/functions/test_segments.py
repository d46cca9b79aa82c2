"""sparse_segment_combine."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import COMBINERS, DTYPES, Problem, T, assert_close, on_path, seeds
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.simulated


@pytest.mark.parametrize("variable", [False, True])
def test_random_segments(variable, path):
    for seed in seeds(8):
        check_segments(seed, variable, path)


def check_segments(seed, variable, path):
    rng = np.random.default_rng(seed)
    combiner, dtype = COMBINERS[seed % 4], DTYPES[seed // 2]
    lengths = rng.integers(0, 9, 3000 if seed == 1 else 20)
    problem = Problem.make(rng, 40, 6, lengths, dtype, combiner=combiner)
    order = rng.permutation(len(problem.ids)) if seed % 3 else np.arange(len(problem.ids))
    segments = np.repeat(np.arange(len(lengths)), lengths)[order]
    table = (tf.Variable if variable else tf.constant)(problem.table)

    def run(weights):
        with tf.GradientTape() as tape:
            tape.watch([table, weights])
            output = eb.sparse_segment_combine(
                table, problem.ids[order], segments, weights, combiner, len(lengths)
            )
        return output, *tape.gradient(output, [table, weights], tf.constant(problem.upstream))

    output, table_gradient, weights_gradient = on_path(path, run)(
        tf.constant(problem.weights[order])
    )
    expected = problem.expected()
    assert_close(output, expected[0])
    assert_close(table_gradient, expected[1])
    assert_close(weights_gradient, expected[2][order])
    assert isinstance(table_gradient, tf.IndexedSlices) == variable


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
@pytest.mark.parametrize("shape", [(4,), (4, 2, 3)])
def test_rows_of_any_rank(shape, make, path):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    data = make(values)

    def run():
        with tf.GradientTape() as tape:
            tape.watch(data)
            output = eb.sparse_segment_combine(data, [3, 0, 1], [2, 0, 2])
        return output, tf.convert_to_tensor(tape.gradient(output, data))

    output, gradient = on_path(path, run)()
    assert_array_equal(output, [values[0], 0 * values[0], values[1] + values[3]])
    assert_array_equal(gradient.numpy().reshape(4, -1).mean(1), [1, 1, 0, 1])


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
def test_no_entries(make, path):
    combine = on_path(path, eb.sparse_segment_combine)
    assert combine(make(T), [], []).shape == (0, 2)
    assert_array_equal(combine(make(T), [], [], num_segments=1), [[0, 0]])


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
@pytest.mark.parametrize("num_segments", [None, 5])
def test_static_shape(make, num_segments):
    data = make(T)
    combine = tf.function(
        lambda ids: eb.sparse_segment_combine(data, ids, ids, None, "sum", num_segments)
    )
    output = combine.get_concrete_function(tf.TensorSpec([None], tf.int32)).structured_outputs
    assert output.shape.as_list() == [num_segments, 2]


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"indices": [0, 4]}, r"= 4 is outside the table's rows \[0, 4\)"),
        ({"segment_ids": [0, -1]}, r"segment_ids\[1\] = -1"),
        ({"num_segments": 1}, r"segment_ids\[0\] = 1 is outside the segments \[0, 1\)"),
        ({"num_segments": -1}, "num_segments"),
        ({"num_segments": 2**40}, "at most 2147483647 segments"),
        ({"indices": [0, 1, 2]}, "indices must have"),
        ({"weights": [1.0]}, "weights must have"),
        ({"indices": [[0, 1]]}, "dense vector"),
    ],
)
def test_bad_arguments(arguments, message, make):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        eb.sparse_segment_combine(
            make(T), **{"indices": [0, 1], "segment_ids": [1, 0], **arguments}
        )


def test_a_negative_count_at_run_time():
    combine = tf.function(lambda count: eb.sparse_segment_combine(T, [0], [0], num_segments=count))
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_segments"):
        combine(tf.constant(-1))


def test_reordering_checks_its_order():
    assert ops.reorder_entries([5.0, 6.0, 7.0], [2, 0, 1]).numpy().tolist() == [7, 5, 6]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"positions in \[0, 2\)"):
        ops.reorder_entries([5, 6], [0, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one length"):
        ops.reorder_entries([5, 6], [0])
