"""The portable path: its numbers, and when it is taken."""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.problems import Problem, T, on_path, seeds
from tf_embeddingbag._backends import choice


def test_random_lookups():
    for seed in seeds(1000, 1200):
        Problem.random(seed).check("portable")


def seeds_that_add_a_case(candidates):
    """XLA takes about a second for each, so those that only repeat earlier traits are left out."""
    seen = set()
    for seed in candidates:
        problem = Problem.random(seed)
        options = problem.options
        traits = {(problem.form, "no ids" if problem.table.shape[1] else "no columns")}
        if len(problem.ids) and problem.table.shape[1]:
            traits = {
                (problem.form, options["combiner"]),
                (problem.table.dtype.name, problem.variable),
                ("clipped, weighted", options["max_norm"] is not None, problem.weights is not None),
                (options["out_of_range"], options["padding_index"] is None),
            }
        if not traits <= seen:
            seen |= traits
            yield seed


@pytest.mark.parametrize("way", ["xla", "portable xla"])
@pytest.mark.parametrize("seed", list(seeds_that_add_a_case(range(2000, 2060))))
def test_random_lookups_under_xla(seed, way):
    Problem.random(seed).check(way)


def op_types(function, *arguments):
    graph = tf.function(function).get_concrete_function(*arguments).graph
    return {op.type for op in graph.get_operations()}


def test_only_the_scope_avoids_the_custom_ops():
    def lookup(ids):
        return eb.embedding_bag(ids, T)

    ids = tf.sparse.from_dense([[1, 2]])
    ours = {"EmbeddingBag", "SparseToBags"}
    assert not ours & op_types(on_path("portable", lookup), ids)
    assert ours <= op_types(lookup, ids)


def test_a_table_on_a_gpu_takes_it_unless_the_build_has_cuda():
    def lookup(ids):
        with tf.device("/GPU:0"):
            return eb.embedding_bag(ids, tf.identity(T))

    assert ("EmbeddingBag" in op_types(lookup, tf.constant([[1, 2]]))) == eb.build_info()["cuda"]


@pytest.mark.skipif(eb.build_info()["cuda"], reason="It is about a build without CUDA.")
def test_a_build_without_cuda_says_so_once_where_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    choice._warn_of_missing_kernels.cache_clear()
    lookup = tf.function(lambda: [eb.embedding_bag([[i]], tf.identity(T)) for i in range(2)])
    with pytest.warns(UserWarning, match="TF_EMBEDDINGBAG_CUDA=1") as caught:
        pooled = lookup()
    assert sum("without CUDA" in str(warning.message) for warning in caught) == 1
    np.testing.assert_array_equal(tf.concat(pooled, axis=0), T[:2])


def test_padding_names_no_other_row_in_the_gradient():
    table = tf.Variable(T)
    with eb.portable(), tf.GradientTape() as tape:
        output = eb.embedding_bag([[2, -1], [1, -1]], table, padding_index=-1)
    assert set(tape.gradient(output, table).indices.numpy()) == {1, 2}


@pytest.mark.parametrize("ragged", [False, True])
def test_under_xla_a_bad_id_spoils_its_bag_alone(ragged):
    ids = (tf.ragged.constant if ragged else tf.constant)([[0, 4], [0, 1], [-1, 1]])
    output = on_path("portable xla", eb.embedding_bag)(ids, T)
    np.testing.assert_array_equal(output, [[np.nan] * 2, [4, 6], [np.nan] * 2])


@pytest.mark.parametrize(
    ("ids", "weights"),
    [
        (tf.RaggedTensor.from_row_splits([0, 1, 3], [0, 1, 2], validate=False), None),
        (tf.ragged.constant([[0], [1, 2]]), tf.ragged.constant([[1.0, 1.0], [1.0]])),
        (tf.SparseTensor([[0, 0], [2, 0]], [1, 1], [2, 2]), None),
        (tf.sparse.from_dense([[1, 0], [0, 1]]), tf.sparse.from_dense([[1.0, 0], [1, 0]])),
    ],
)
def test_under_xla_malformed_bags_are_nan(ids, weights):
    output = on_path("portable xla", eb.embedding_bag)(ids, T, weights)
    assert output.shape == (2, 2)
    assert np.isnan(output).all()
    if not tf.config.list_physical_devices("GPU"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"splits|outside|coordinates"):
            on_path("xla", eb.embedding_bag)(ids, T, weights)


def test_a_function_traced_in_the_scope_compiles_later():
    inner = tf.function(lambda ids: eb.embedding_bag(ids, T))
    with eb.portable():
        concrete = inner.get_concrete_function(tf.TensorSpec([2, 2], tf.int32))
    output = tf.function(lambda ids: concrete(ids), jit_compile=True)(tf.constant([[0, 1], [2, 3]]))
    np.testing.assert_array_equal(output, [[4, 6], [12, 14]])


def test_it_has_second_derivatives():
    weights = tf.constant([[2.0, 3.0]])
    table = tf.constant(T)
    with eb.portable(), tf.GradientTape() as outer:
        outer.watch(weights)
        with tf.GradientTape() as inner:
            inner.watch(table)
            output = eb.embedding_bag([[0, 1]], table, weights)
        penalty = tf.reduce_sum(inner.gradient(output, table) ** 2)
    np.testing.assert_array_equal(outer.gradient(penalty, weights), [[8, 12]])
