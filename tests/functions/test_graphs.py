"""Lookups in tf.function, TF 1 graphs, SavedModels and distribution strategies."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import T, dense, on_path

IDS = [[0, 1], [1, 3]]
POOLED = [[4, 6], [10, 12]]
GRADIENT = [[1, 1], [2, 2], [0, 0], [1, 1]]


def ops_of(function, op_type):
    graph = tf.function(function).get_concrete_function().graph
    return [op for op in graph.get_operations() if op.type == op_type]


@pytest.mark.parametrize(
    ("spec", "ids", "shape"),
    [
        (tf.TensorSpec([2, None], tf.int32), tf.constant(IDS), [2, 2]),
        (tf.TensorSpec([None, None], tf.int32), tf.constant(IDS), [None, 2]),
        (tf.TensorSpec(None, tf.int32), tf.constant(IDS), None),
        (tf.RaggedTensorSpec([None, None], tf.int32), tf.ragged.constant(IDS), [None, 2]),
        (tf.RaggedTensorSpec([2, None], tf.int32), tf.ragged.constant(IDS), [2, 2]),
        (tf.SparseTensorSpec([2, None], tf.int32), tf.ragged.constant(IDS).to_sparse(), [2, 2]),
        (tf.SparseTensorSpec(None, tf.int32), tf.ragged.constant(IDS).to_sparse(), None),
    ],
)
@pytest.mark.parametrize("path", ["native", "portable"])
def test_unknown_shapes(spec, ids, shape, path):
    table = tf.Variable(T)

    def run(ids):
        with tf.GradientTape() as tape:
            output = eb.embedding_bag(ids, table)
        assert output.shape == tf.TensorShape(shape)
        return output, tape.gradient(output, table)

    output, gradient = tf.function(on_path(path, run), input_signature=[spec])(ids)
    assert_array_equal(output, POOLED)
    assert_array_equal(dense(gradient), GRADIENT)


@pytest.mark.parametrize("path", ["native", "portable"])
def test_a_table_of_unknown_shape(path):
    lookup = on_path(path, lambda table: eb.embedding_bag(IDS, table))
    assert_array_equal(tf.function(lookup, input_signature=[tf.TensorSpec(None)])(T), POOLED)


def test_a_gradient_through_a_function_stays_sparse():
    table = tf.Variable(T)
    with tf.GradientTape() as tape:
        output = tf.function(eb.embedding_bag)(tf.constant(IDS), table)
    gradient = tape.gradient(output, table)
    assert_array_equal(gradient.indices, [0, 1, 3])
    assert_array_equal(dense(gradient), GRADIENT)


def test_a_persistent_tape_around_a_function():
    table = tf.Variable(T)
    with tf.GradientTape(persistent=True) as tape:
        output = tf.function(eb.embedding_bag)(tf.constant(IDS), table)
    assert_array_equal(dense(tape.gradient(output, table)), GRADIENT)


def test_a_table_used_twice_and_an_upstream_that_is_sparse():
    table = tf.Variable(T)
    with tf.GradientTape() as tape:
        output = tf.gather(eb.embedding_bag(IDS, table), [0]) + eb.embedding_bag([IDS[1]], table)
    assert_array_equal(dense(tape.gradient(output, table)), GRADIENT)


def test_in_a_loop_and_a_conditional():
    table = tf.Variable(T)

    @tf.function
    def run(ids):
        with tf.GradientTape() as tape:
            total = tf.zeros([2])
            for i in tf.range(3):
                if i < 2:
                    total += eb.embedding_bag(ids[i], table)
        return tape.gradient(total, table)

    assert_array_equal(dense(run(tf.constant(IDS))), GRADIENT)


def test_a_tf1_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        table = tf.Variable(T)
        ids = tf.compat.v1.placeholder(tf.int64, [None, None])
        weights = tf.ones_like(ids, tf.float32)
        output = eb.embedding_bag(ids, table, weights)
        gradient, weights_gradient = tf.gradients(output, [table, weights])
        step = tf.compat.v1.train.GradientDescentOptimizer(1.0).apply_gradients([(gradient, table)])
        with pytest.raises(tf.errors.FailedPreconditionError, match="initialized"):
            session.run(output, {ids: IDS})

        session.run(table.initializer)
        values = session.run([output, weights_gradient, step], {ids: IDS})
        assert_array_equal(values[0], POOLED)
        assert_array_equal(values[1], [[3, 7], [7, 15]])  # From before the step.
        assert_array_equal(session.run(table), T - GRADIENT)


@pytest.mark.parametrize("watch_weights", [False, True])
def test_only_wanted_gradients_are_computed(watch_weights):
    table = tf.Variable(T, trainable=not watch_weights)

    def run():
        weights = tf.ones([2, 2])
        with tf.GradientTape() as tape:
            tape.watch([weights] if watch_weights else [])
            output = eb.embedding_bag(IDS, table, weights)
        return tape.gradient(output, weights if watch_weights else table)

    (op,) = ops_of(run, "ResourceEmbeddingBagGrad")
    assert op.get_attr("wants_weights_grad") == [watch_weights]
    assert op.get_attr("wants_params_grad") == [not watch_weights]
    assert_array_equal(dense(tf.function(run)()), [[3, 7], [7, 15]] if watch_weights else GRADIENT)


def test_lookups_read_in_place_and_wait_only_for_writes():
    table = tf.Variable(T)

    def run():
        before = [eb.embedding_bag(IDS, table), eb.embedding_bag([[2]], table)]
        table.assign_add(tf.ones_like(T), read_value=False)
        return before, eb.embedding_bag(IDS, table)

    first, second, _ = ops_of(run, "ResourceEmbeddingBag")
    assert first not in second.control_inputs
    assert not ops_of(run, "ReadVariableOp")
    before, after = tf.function(run)()
    assert_array_equal(before[0], POOLED)
    assert_array_equal(after, np.add(POOLED, 2))


def test_lookups_during_assignments_see_a_whole_table():
    table = tf.Variable(tf.zeros([2000, 64]))
    ids = np.arange(2000).reshape(200, 10)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        writes = pool.submit(lambda: [table.assign_add(tf.ones([2000, 64])) for _ in range(100)])
        for output in pool.map(lambda _: eb.embedding_bag(ids, table), range(100)):
            assert np.ptp(output) == 0
        writes.result()


def test_a_saved_model_runs_and_trains(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(T)
    module.lookup = tf.function(
        lambda ids: eb.embedding_bag(ids, module.table),
        input_signature=[tf.RaggedTensorSpec([None, None], tf.int32)],
    )
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    with tf.GradientTape() as tape:
        output = loaded.lookup(tf.ragged.constant(IDS))
    assert_array_equal(output, POOLED)
    assert_array_equal(dense(tape.gradient(output, loaded.table)), GRADIENT)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_mirrored_variable(wrap, mirrored):
    with mirrored.scope():
        table = tf.Variable(T)

    def gradient():
        with tf.GradientTape() as tape:
            output = eb.embedding_bag(IDS, table)
        return tape.gradient(output, table)

    per_replica = wrap(lambda: mirrored.run(gradient))()
    for result in mirrored.experimental_local_results(per_replica):
        assert_array_equal(dense(result), GRADIENT)
    with mirrored.scope():
        assert_array_equal(wrap(lambda: eb.embedding_bag(IDS, table))(), POOLED)
    assert_array_equal(dense(wrap(gradient)()), GRADIENT)
