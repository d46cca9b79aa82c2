"""routed_matmul."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import assert_close, on_path
from tests.support.routed_problems import RoutedProblem
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.simulated

X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
WEIGHTS = np.array([[[1], [0]], [[9], [9]], [[1], [2]]], np.float32)
ARGUMENTS = {"x": X, "weights": WEIGHTS, "routes": [2, 0, 2], "bias": np.ones([3, 1], np.float32)}
refused = (TypeError, ValueError, tf.errors.InvalidArgumentError)


def test_an_unused_route(path):
    problem = RoutedProblem(X, WEIGHTS, np.array([2, 0, 2]), None, np.ones([3, 1], np.float32))
    output, x_gradient, weights_gradient = problem.solve(path)
    assert_array_equal(output, [[5], [3], [17]])
    assert_array_equal(weights_gradient, [[[3], [4]], [[0], [0]], [[6], [8]]])
    assert_array_equal(x_gradient, [[1, 2], [1, 0], [1, 2]])


@pytest.mark.parametrize(("path", "seeds"), [("portable", 60), ("xla", 4)])
@pytest.mark.unsimulated
def test_random_products_in_stock_ops(path, seeds):
    for seed in range(seeds):
        RoutedProblem.random(seed).check(path)


def test_infinity_stays_with_its_route(path):
    problem = RoutedProblem.make(np.random.default_rng(0), [11], 4, 5, 3)
    problem.routes = np.array([0, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3])
    expected = problem.expected()
    problem.weights[:2] = problem.x[0] = problem.upstream[0] = np.inf
    for actual, clean in zip(problem.solve(path), expected, strict=True):
        assert_close(actual[1:], clean[1:])


def test_a_row_has_the_same_bits_in_any_batch():
    problem = RoutedProblem.make(np.random.default_rng(1), [500], 3, 300, 20)
    with tf.device("CPU:0"):
        output = eb.routed_matmul(problem.x, problem.weights, problem.routes)
        alone = eb.routed_matmul(problem.x[7], problem.weights, problem.routes[7])
    assert_array_equal(alone, output[7])


@pytest.mark.parametrize("watched", range(3))
def test_the_gradient_of_one_variable(watched):
    problem = RoutedProblem.make(np.random.default_rng(2), [20], 3, 4, 5)
    x, weights, bias = sources = [
        tf.Variable(a) for a in (problem.x, problem.weights, problem.bias)
    ]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources[watched])
        output = eb.routed_matmul(x, weights, problem.routes, bias)
    gradient = tape.gradient(output, sources[watched], tf.constant(problem.upstream))
    assert_close(gradient, problem.expected()[1 + watched])


@pytest.mark.parametrize("penalized", [[0], [1], [0, 1, 2]])
def test_a_gradient_penalty(penalized):
    problem = RoutedProblem.make(np.random.default_rng(3), [2, 6], 3, 4, 5, tf.float64)
    sources = [tf.Variable(a) for a in (problem.x, problem.weights, problem.bias)]

    def gathered(x, weights, routes, bias):
        return tf.einsum("abi,abio->abo", x, tf.gather(weights, routes)) + tf.gather(bias, routes)

    def second_derivatives(multiply):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                output = tf.sin(multiply(*sources[:2], problem.routes, sources[2]))
            gradients = inner.gradient(output, [sources[i] for i in penalized])
            penalty = sum(tf.reduce_sum(tf.convert_to_tensor(g) ** 2) for g in gradients)
        return [tf.convert_to_tensor(g) for g in outer.gradient(penalty, sources)]

    for ours, stock in zip(*map(second_derivatives, (eb.routed_matmul, gathered)), strict=True):
        assert_allclose(ours, stock, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("scope", ["native", "portable"])
def test_one_graph_serves_any_shapes(scope):
    multiply = on_path(scope, eb.routed_matmul)
    anything = [tf.TensorSpec(None)] * 2 + [tf.TensorSpec(None, tf.int64), tf.TensorSpec(None)]
    graph = tf.function(multiply).get_concrete_function(*anything)
    assert ("RoutedMatmul" in {op.type for op in graph.graph.get_operations()}) == (
        scope == "native"
    )
    for leading in ([], [5], [2, 3]):
        problem = RoutedProblem.make(np.random.default_rng(4), leading, 3, 4, 2)
        arguments = [problem.x, problem.weights, problem.routes, problem.bias]
        assert_close(graph(*map(tf.constant, arguments)), problem.expected()[0])
    for position, wrong in [(2, problem.routes.T), (3, problem.bias[:, :1])]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="must"):
            graph(*map(tf.constant, [*arguments[:position], wrong, *arguments[position + 1 :]]))

    graph = tf.function(lambda x, routes: multiply(x, WEIGHTS, routes)).get_concrete_function(
        tf.TensorSpec([None, 7, 2]), tf.TensorSpec([4, None], tf.int32)
    )
    assert graph.structured_outputs.shape == [4, 7, 1]


def test_lists_take_the_type_of_the_other_factor():
    assert eb.routed_matmul(X.tolist(), np.float64(WEIGHTS), [0, 0, 0]).dtype == tf.float64
    assert eb.routed_matmul(np.float16(X), WEIGHTS.tolist(), [0, 0, 0]).dtype == tf.float16
    assert_array_equal(eb.routed_matmul([1, 2], [[[3], [4]]], np.uint8(0), [[5]]), [16])


@pytest.mark.parametrize("route", [3, -1, 2**32])
def test_a_bad_route(route):
    arguments = X[None], WEIGHTS, tf.constant([[2, route, 0]], tf.int64)
    with pytest.raises(refused, match=rf"routes\[0, 1\] = {route} is outside the routes \[0, 3\)"):
        eb.routed_matmul(*arguments)
    with pytest.raises(refused, match=rf"route is outside.*\[1\] \[{route}\] \[3\]"):
        on_path("portable", eb.routed_matmul)(*arguments)
    spoiled = on_path("portable xla", eb.routed_matmul)(*arguments)
    assert_array_equal(spoiled, [[[5], [np.nan], [5]]])


MISFITS = [
    ({"x": X[:, :1]}, r"x must be \[..., in\] and weights \[routes, in, out\]"),
    ({"x": X[0, 0]}, "x must be"),
    ({"weights": WEIGHTS[0]}, "x must be"),
    ({"routes": [[0], [0], [0]]}, "routes must have the shape of x without its last axis"),
    ({"routes": [0]}, "routes must have"),
    ({"bias": X[0, :1]}, r"bias must be \[routes, out\]"),
]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *MISFITS,
        ({"routes": [0.0, 1.0, 2.0]}, "routes must be integers"),
        ({"routes": [[0], [1, 2]]}, "routes must be dense"),
        ({"x": np.float64(X)}, "x must have the type of weights, float32, not float64"),
        ({"weights": np.int32(WEIGHTS)}, "weights must be one of"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eb.routed_matmul(**ARGUMENTS | change)


@pytest.mark.parametrize(
    ("change", "message"), [*MISFITS, ({"weights": WEIGHTS[:0], "biased": False}, r"\[0, 0\)")]
)
def test_the_op_checks_its_inputs(change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.routed_matmul(**ARGUMENTS | {"biased": True} | change)


def test_the_gradient_op_checks_its_inputs():
    with pytest.raises(tf.errors.InvalidArgumentError, match="grad must have the shape"):
        ops.routed_matmul_grad(X, WEIGHTS, [0, 1, 2], X)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"routes\[2\] = 3"):
        ops.routed_matmul_grad(X, WEIGHTS, [0, 1, 3], X[:, :1])
