"""A step in a graph, whose updates are fused and share ops, against the same step taken eagerly."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.lazy_reference import CONFIGS
from tests.support.optimizers import make
from tests.support.problems import Problem, seeds

pytestmark = pytest.mark.picks_devices
NAMES = list(CONFIGS)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with tf.device("CPU:0"):
        yield


def lookups_for(rng, width, count, dtype=tf.float64):
    """In a table of 40 rows. Some bags have a zero divisor, and only they name row 39."""
    problems = []
    for _ in range(count):
        lengths = [2, *rng.integers(0, 9, rng.choice([0, 5, 700]))]
        combiner, padding = (
            rng.choice(["sum", "mean", "sqrtn"]).item(),
            [None, -1, 3][rng.integers(3)],
        )
        problem = Problem.make(
            rng,
            39,
            width,
            lengths,
            dtype,
            rng.random() < 0.6,
            combiner=combiner,
            padding_index=padding,
        )
        if padding is not None:
            problem.ids[rng.random(len(problem.ids)) < 0.3] = padding
        if problem.weights is not None and combiner == "mean":
            problem.ids[:2], problem.weights[:2] = 39, [1, -1]
        problems.append(problem)
    return problems


def train(tables, uses, optimizer, wrap):
    """Takes two steps, and returns the function of one."""
    weights = [table.trainable_variables[0] if hasattr(table, "dim") else table for table in tables]
    optimizer.build(weights)
    pairs = [(table, own) for table, problems in zip(tables, uses, strict=True) for own in problems]

    @wrap
    def step():
        with tf.GradientTape() as tape:
            outputs = eb.embedding_bags(
                [own.arrange(own.ids) for _, own in pairs],
                [table for table, _ in pairs],
                [None if own.weights is None else own.arrange(own.weights) for _, own in pairs],
                **{key: [own.options[key] for _, own in pairs] for key in pairs[0][1].options},
            )
        upstream = [tf.constant(own.upstream) for _, own in pairs]
        optimizer.apply(tape.gradient(outputs, weights, upstream))

    step()
    step()
    return step


def ops_of(function, *arguments):
    """Those of our ops that update or look up, with the number of each."""
    graph = function.get_concrete_function(*arguments).graph.as_graph_def()
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    kinds = (node.op for node in nodes if not node.op.endswith("Grad"))
    return collections.Counter(kind for kind in kinds if "Update" in kind or "Bag" in kind)


def rows_by_key(table):
    keys, rows = (each.numpy() for each in table.export())
    return np.sort(keys), rows[np.argsort(keys)]


def test_shared_tables_take_one_op():
    for seed in seeds(len(NAMES)):
        rng = np.random.default_rng(seed)
        starts = [rng.normal(size=(40, width)) for width in (2, 19, 8)]
        uses = [lookups_for(rng, s.shape[1], n) for s, n in zip(starts, (3, 2, 1), strict=True)]
        eager, fused = ([tf.Variable(start) for start in starts] for _ in range(2))
        train(eager, uses, make(NAMES[seed]), lambda function: function)
        step = train(fused, uses, make(NAMES[seed]), tf.function)
        assert ops_of(step) == {"ResourceEmbeddingBag": 1, "ResourceSharedBagUpdate": 1}
        for ours, expected, start in zip(fused, eager, starts, strict=True):
            assert_allclose(ours, expected, rtol=1e-10, atol=1e-11)
            assert_array_equal(ours[39], start[39])


@pytest.mark.parametrize("shared", [False, True])
def test_dynamic_tables_take_one_op(shared):
    for seed in seeds(len(NAMES)):
        rng, widths = np.random.default_rng(seed), (2, 19, 8)
        dtype = tf.float64 if shared else tf.float32
        uses = [lookups_for(rng, width, 1 + 2 * shared, dtype) for width in widths]
        eager, fused = (
            [
                eb.DynamicTable(width, seed=1, dtype=dtype.name, max_size=width + 25)
                for width in widths
            ]
            for _ in range(2)
        )
        train(eager, uses, make(NAMES[seed]), lambda function: function)
        step = train(fused, uses, make(NAMES[seed]), tf.function)
        assert ops_of(step) == {"DynamicEmbeddingBag": 1, "DynamicEmbeddingBagUpdate": 1}
        for (keys, rows), expected in zip(
            *(map(rows_by_key, t) for t in (fused, eager)), strict=True
        ):
            assert_array_equal(keys, expected[0])
            assert_allclose(rows, expected[1], rtol=1e-10 * shared, atol=1e-11 * shared)


def test_a_table_that_counts_keeps_counting():
    table = eb.DynamicTable(2, admit_after=3)
    problem = Problem.make(np.random.default_rng(0), 1, 2, [3], weighted=False)
    problem.ids[:] = [5, 5, 6]
    step = train([table], [[problem]], make("sgd"), tf.function)
    assert ops_of(step) == {"DynamicEmbeddingBag": 1, "DynamicEmbeddingBagUpdate": 1}
    assert rows_by_key(table)[0].tolist() == [5]


def test_a_dynamic_table_that_the_loss_leaves_out_is_not_trained():
    tables, optimizer = [eb.DynamicTable(2), eb.DynamicTable(2)], make("sgd")
    weights = [table.trainable_variables[0] for table in tables]

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(eb.embedding_bags([[[1]], [[2]]], tables)[0])
        gradients = tape.gradient(loss, weights)
        assert gradients[1] is None
        optimizer.apply(gradients[:1], weights[:1])

    step()
    assert [int(table.size()) for table in tables] == [1, 0]


def test_a_layer_looks_all_of_its_dynamic_tables_up_in_one_op():
    tables = {name: eb.DynamicEmbedding(2, "mean", padding_index=-1) for name in "ab"}
    layer = eb.MultiEmbeddingBag(tables, {"x": "a", "y": "b", "z": "a"})
    keys = {name: tf.constant([[i, -1], [7, 2**40]], tf.int64) for i, name in enumerate("xyz")}
    function = tf.function(layer)
    assert ops_of(function, keys) == {"DynamicEmbeddingBag": 1}
    for feature, pooled in function(keys).items():
        assert_array_equal(pooled, tables[layer.features[feature]](keys[feature]))


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda: make("adam", global_clipnorm=0.5),
        lambda: eb.optimizers.LossScaleOptimizer(make("adam")),
    ],
    ids=["clipped", "scaled"],
)
def test_stored_gradients_are_grouped_once_and_share_an_update(make_optimizer):
    rng = np.random.default_rng(0)
    starts = [rng.normal(size=(40, width)).astype(np.float32) for width in (2, 19)]
    uses = [lookups_for(rng, start.shape[1], 1, tf.float32) for start in starts]
    eager, traced = ([tf.Variable(start) for start in starts] for _ in range(2))
    train(eager, uses, make_optimizer(), lambda function: function)
    step = train(traced, uses, make_optimizer(), tf.function)
    assert ops_of(step) == {"ResourceEmbeddingBag": 1, "ResourceSparseUpdates": 1}
    assert "MergeSlices" not in str(step.get_concrete_function().graph.as_graph_def())
    for ours, expected in zip(traced, eager, strict=True):
        assert_allclose(ours, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("replicas", [1, 2])
def test_each_replica_updates_all_of_its_mirrors_in_one_op(replicas, mirrored):
    strategy = mirrored if replicas == 2 else tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        tables, optimizer = (
            [tf.Variable(tf.ones([3, 2])) for _ in range(3)],
            eb.optimizers.Adagrad(1.0, 0.0),
        )
        optimizer.build(tables)

    def replica_step():
        own = tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(eb.embedding_bags([tf.stack([[own, 2]])] * 3, tables))
        optimizer.apply(tape.gradient(loss, tables))

    (step := tf.function(lambda: strategy.run(replica_step)))()
    update = "ResourceEmbeddingBagUpdate" if replicas == 1 else "ResourceSparseUpdates"
    assert ops_of(step) == {"ResourceEmbeddingBag": replicas, update: replicas}
    for mirror in (mirror for table in tables for mirror in table.values):
        assert_allclose(mirror[:, 0], [0, 2 - replicas, 0], atol=1e-6)
