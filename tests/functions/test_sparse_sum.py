"""sparse_sum and CooTensor."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.coo_problems import CooProblem
from tests.support.problems import on_path
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.simulated

INDICES = [[0, 0], [0, 2], [2, 1]]
SPARSE = tf.SparseTensor(INDICES, [1.0, 2.0, 3.0], [3, 4])
BLOCKS = np.arange(1, 19, dtype=np.float32).reshape(3, 2, 3)
HYBRID = eb.CooTensor([[3], [1], [3]], BLOCKS, [4, 2, 3])
DENSE = np.stack([0 * BLOCKS[0], BLOCKS[1], 0 * BLOCKS[0], BLOCKS[0] + BLOCKS[2]])
refused = (TypeError, ValueError, tf.errors.InvalidArgumentError)


@pytest.mark.parametrize("path", ["native", "portable"])
def test_the_gradient_of_a_sparse_result(path):
    def run(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            rows = eb.sparse_sum(SPARSE.with_values(values), axis=1)
        return rows, tape.gradient(rows.values, values, tf.constant([10.0, 20.0]))

    rows, gradient = on_path(path, run)(SPARSE.values)
    assert isinstance(rows, tf.SparseTensor)
    assert_array_equal(rows.indices, [[0], [2]])
    assert_array_equal(rows.values, [3, 3])
    assert_array_equal(rows.dense_shape, [3])
    assert_array_equal(gradient, [10, 10, 20])


@pytest.mark.unsimulated
def test_random_sums_in_stock_ops():
    for seed in range(100):
        CooProblem.random(seed).check("portable")


@pytest.mark.unsimulated
def test_xla_compiles_dense_results_and_refuses_sparse_ones():
    rng = np.random.default_rng(0)
    for entries, axes in [(0, [0, 1]), (1, [0, 1, 2, 3]), (50, [1, 0, -2])]:
        CooProblem.make(rng, entries, [2**62, 5], [3, 2], axes, tf.float16).check("xla")
    assert_array_equal(on_path("xla", eb.CooTensor.to_dense)(HYBRID), DENSE)
    with pytest.raises(ValueError, match="XLA cannot compile a sparse result"):
        on_path("xla", eb.sparse_sum)(SPARSE, 1)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (1, 0), np.array([1]), tf.constant(1)])
def test_against_tensorflow(axis, keepdims):
    result = eb.sparse_sum(SPARSE, axis, keepdims)
    dense = tf.sparse.to_dense(result) if isinstance(result, tf.SparseTensor) else result
    assert_array_equal(dense, tf.sparse.reduce_sum(SPARSE, axis, keepdims), strict=True)


def test_a_sum_that_cancels_stays_stored():
    result = eb.sparse_sum(tf.SparseTensor([[1, 0], [1, 1]], [2.0, -2.0], [2, 2]), 1)
    assert (result.indices.numpy().tolist(), result.values.numpy().tolist()) == ([[1]], [0])


def test_no_entries_in_an_empty_shape():
    x = eb.CooTensor([], tf.zeros([0, 2]), [0, 5, 2])
    assert_array_equal(eb.sparse_sum(x, [0, 1]), [0, 0])
    assert eb.sparse_sum(x, 0).values.shape == [0, 2]
    assert x.to_dense().shape == [0, 5, 2]


@pytest.mark.parametrize("value", [np.int32(7), np.int64(2**60 + 1), np.complex64(1 + 2j)])
def test_other_numbers(value):
    result = eb.sparse_sum(tf.SparseTensor(INDICES, np.full(3, value), [3, 4]), 1)
    assert_array_equal(result.values, np.array([value + value, value]), strict=True)


def test_a_second_derivative():
    values = tf.constant(BLOCKS)
    with tf.GradientTape() as outer:
        outer.watch(values)
        with tf.GradientTape() as inner:
            inner.watch(values)
            loss = tf.reduce_sum(eb.sparse_sum(HYBRID.with_values(values), 1).values ** 2) / 2
        gradient = inner.gradient(loss, values)
    # The loss is quadratic, so its Hessian times the values is its gradient.
    assert_allclose(gradient, np.repeat(DENSE.sum(1, keepdims=True)[[3, 1, 3]], 2, axis=1))
    assert_allclose(outer.gradient(gradient, values, values), gradient)


@pytest.mark.parametrize("scope", ["native", "portable"])
def test_one_graph_serves_any_entries_and_sizes(scope):
    @tf.function(input_signature=[eb.CooTensor.Spec([None, 2, 3], sparse_rank=1)])
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x.values)
            result = on_path(scope, eb.sparse_sum)(x, -1, keepdims=True)
        assert result.shape.as_list() == [None, 2, 1]
        assert result.values.shape.as_list() == [None, 2, 1]
        return result, tape.gradient(result.values, x.values)

    for x in (HYBRID, eb.CooTensor([[8]], BLOCKS[:1], [9, 2, 3])):
        result, gradient = run(x)
        assert_array_equal(result.to_dense(), x.to_dense().numpy().sum(-1, keepdims=True))
        assert_array_equal(gradient, np.ones(x.values.shape))
    kinds = {op.type for op in run.get_concrete_function().graph.get_operations()}
    assert ("CooSum" in kinds) == (scope == "native")


def test_a_sparse_tensor_keeps_what_is_known_of_its_shape():
    graph = tf.function(lambda x: eb.sparse_sum(x, 1)).get_concrete_function(
        tf.SparseTensorSpec([None, 4, 5])
    )
    assert graph.structured_outputs.shape.as_list() == [None, 5]
    with pytest.raises(ValueError, match="must be known while tracing"):
        tf.function(eb.sparse_sum).get_concrete_function(tf.SparseTensorSpec(None))


def test_conversions():
    assert (HYBRID.sparse_rank, HYBRID.dtype, HYBRID.shape) == (1, tf.float32, [4, 2, 3])
    assert_array_equal(HYBRID.to_dense(), DENSE)
    assert_array_equal(HYBRID.coalesce().indices, [[1], [3]])
    assert_array_equal(HYBRID.coalesce().values, DENSE[[1, 3]])
    sparse = HYBRID.to_sparse()
    assert_array_equal(tf.sparse.to_dense(sparse), DENSE)
    for sparse_rank, entries in enumerate([1, 2, 4, 12]):
        x = eb.CooTensor.from_sparse(sparse, sparse_rank)
        assert x.indices.shape == [entries, sparse_rank]
        assert_array_equal(x.to_dense(), DENSE)
        assert_array_equal(tf.sparse.to_dense(x.to_sparse()), DENSE)


def test_conversions_pass_gradients_in_a_graph():
    upstream = np.random.default_rng(0).normal(size=DENSE.shape).astype(np.float32)

    @tf.function(input_signature=[eb.CooTensor.Spec([None, 2, 3], 1)])
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x.values)
            dense = eb.CooTensor.from_sparse(x.to_sparse(), 2).to_dense()
        return tf.convert_to_tensor(tape.gradient(dense, x.values, tf.constant(upstream)))

    assert_array_equal(gradient(HYBRID), upstream[[3, 1, 3]])


@pytest.mark.parametrize("coordinate", [4, -1, -(2**63)])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_bad_coordinate(coordinate, axis):
    x = eb.CooTensor([[0, 0], [2, coordinate]], [1.0, 2.0], [3, 4])
    with pytest.raises(refused, match=rf"indices\[1, 1\] = {coordinate} is outside \[0, 4\)"):
        eb.sparse_sum(x, axis)
    with pytest.raises(refused, match=rf"outside the dense_shape.*\[2 {coordinate}\]"):
        on_path("portable", eb.sparse_sum)(x, axis)


@pytest.mark.unsimulated
def test_in_stock_ops_under_xla_a_bad_coordinate_gives_nan():
    x = eb.CooTensor([[0, 0], [2, 4]], [1.0, 2.0], [3, 4])
    assert np.isnan(on_path("portable xla", eb.sparse_sum)(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.sparse_sum(SPARSE, 2), r"Axis 2 is outside the axes of x, \[-2, 2\)"),
        (lambda: eb.sparse_sum(SPARSE, [0, -3]), "Axis -3 is outside"),
        (lambda: eb.sparse_sum(SPARSE, [1, -1]), "Axis 1 is named twice"),
        (lambda: eb.sparse_sum(SPARSE, 0.0), "axis must be an integer"),
        (lambda: eb.sparse_sum(SPARSE, True), "axis must be an integer"),
        (lambda: tf.function(eb.sparse_sum)(SPARSE, tf.constant(0)), "axis must be a constant"),
        (lambda: eb.sparse_sum(DENSE), "not a ndarray"),
        (lambda: eb.CooTensor([[0.0]], [1.0], [1]), "indices must be integers"),
        (lambda: eb.CooTensor([[0], [0, 0]], [1.0, 2.0], [1]), "indices must be dense"),
        (lambda: eb.CooTensor([[0]], ["a"], [1]), "values must be numbers"),
        (lambda: eb.CooTensor([[0]], [1.0, 2.0], [1]), r"shapes \(1, 1\), \(2,\) and \(1,\)"),
        (lambda: eb.CooTensor([[0]], [[1.0]], [1]), r"needs indices \[entries, sparse_rank\]"),
        (lambda: eb.CooTensor([[0]], [[1.0]], [1, 2]), "must end in the dense axes"),
        (lambda: eb.CooTensor([[0]], [1.0], [-1]), "negative size"),
        (lambda: eb.CooTensor([[1]], [1.0], [1]).to_dense(), "outside the dense_shape"),
        (lambda: eb.CooTensor([[0, 0]], [1.0], [2**32] * 2).to_dense(), "too large to make dense"),
        (lambda: eb.CooTensor.from_sparse(SPARSE, 3), "from 0 to 2, not 3"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(refused, match=message):
        call()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0]}, "needs indices"),
        ({"values": 1.0}, "needs indices"),
        ({"values": [[1.0, 2.0]] * 2}, "needs indices"),
        ({"dense_shape": [3]}, "needs indices"),
        ({"dense_shape": [-3, 2]}, "negative size"),
        ({"dense_shape": [3, 5]}, "must end in the dense axes"),
        ({"axes": [-1]}, r"Axis -1 is outside the axes \[0, 2\)"),
        ({"axes": [1, 1]}, "named twice"),
    ],
)
def test_the_op_checks_its_inputs(change, message):
    arguments = {"indices": [[0]], "values": [[1.0, 2.0]], "dense_shape": [3, 2], "axes": [0]}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.coo_sum(**arguments | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grad": 1.0}, "shape of the sums"),
        ({"grad": [[1.0, 2.0]]}, "shape of the sums"),
        ({"group_of": [0]}, "an element for each entry"),
        ({"group_of": [0, 1]}, "a row for each group"),
        ({"group_of": [-1, 0]}, "a row for each group"),
        ({"values_shape": [2, -3]}, "negative"),
        ({"summed": [0]}, "Axis 0 is outside"),
    ],
)
def test_the_gradient_op_checks_its_inputs(change, message):
    arguments = {"grad": [1.0], "group_of": [0, 0], "values_shape": [2, 3], "summed": [1]}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.coo_sum_grad(**arguments | change)
