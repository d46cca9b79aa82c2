"""Which ops an optimizer's updates are given, without running any."""

import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tf_embeddingbag._backends.compiled.plan import plan
from tf_embeddingbag._backends.requests import Step, Update

IDS = [[0, 1], [1, 2]]


def planned(look_up, change=lambda gradient: gradient, decays=(0.0, 0.0, 0.0)):
    """For each op its kind, and the numbers of its tables."""
    tables, found = [tf.Variable(tf.ones([3, 2])) for _ in decays], []

    def trace():
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(pooled) for pooled in look_up(tables)])
        updates = [
            Update(table, Step("sgd", [], [], [], 0.1, tf.constant(decay), 0, 0), change(gradient))
            for table, decay, gradient in zip(
                tables, decays, tape.gradient(loss, tables), strict=True
            )
        ]
        size = len(tf.compat.v1.get_default_graph().get_operations())
        found.extend(plan(updates))
        assert len(tf.compat.v1.get_default_graph().get_operations()) == size

    tf.function(trace, autograph=False).get_concrete_function()
    numbers = {id(table): i for i, table in enumerate(tables)}
    return [(type(op).__name__, [numbers[id(u.table)] for u in op.updates]) for op in found], found


def together(**options):
    return lambda tables: eb.embedding_bags([IDS] * 3, tables, **options)


def test_the_tables_of_one_lookup_share_one_op():
    assert planned(together(combiner=["sum", "mean", "sqrtn"]))[0] == [("FusedUpdate", [0, 1, 2])]


def test_so_do_those_of_separate_lookups():
    ops, _ = planned(lambda tables: [eb.embedding_bag(IDS, table) for table in tables])
    assert ops == [("FusedUpdate", [0, 1, 2])]


def test_an_op_has_one_weight_decay():
    ops, _ = planned(together(), decays=(0.5, 0.0, 0.5))
    assert ops == [("FusedUpdate", [0, 2]), ("FusedUpdate", [1])]


@pytest.mark.parametrize(
    "options", [{"combiner": ["sum", "max", "sum"]}, {"max_norm": [None, 1.0, None]}]
)
def test_a_gradient_that_needs_more_than_the_bags_is_stored(options):
    assert planned(together(**options))[0] == [("SparseUpdate", [1]), ("FusedUpdate", [0, 2])]


@pytest.mark.parametrize(
    "change",
    [
        lambda gradient: tf.IndexedSlices(2 * gradient.values, gradient.indices),
        lambda gradient: tf.IndexedSlices(gradient.values, gradient.indices[::-1]),
        lambda gradient: (tf.norm(gradient.values), gradient)[1],
    ],
    ids=["scaled", "moved", "read"],
)
def test_so_is_one_that_is_changed_or_read(change):
    assert planned(together(), change)[0] == [("SparseUpdate", [0, 1, 2])]


def and_again(**options):
    return lambda tables: [*together()(tables), eb.embedding_bag(IDS, tables[0], **options)]


@pytest.mark.picks_devices
def test_a_table_of_two_lookups_is_fused_with_both():
    with tf.device("CPU:0"):
        _, (op,) = planned(and_again())
    assert list(map(len, op.uses)) == [2, 1, 1]


def test_a_sum_that_cannot_be_fused_is_left_to_the_update():
    _, ops = planned(and_again(combiner="max"))
    assert ops[0].updates[0].gradient.values.op.type == "ConcatV2"


class Overriding(eb.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient, variable, learning_rate)


@pytest.mark.parametrize(
    ("make", "dtype", "inner", "fused"),
    [
        (lambda: eb.optimizers.Adam(weight_decay=0.1), tf.float64, False, 1),
        (Overriding, tf.float32, False, 2),
        (eb.optimizers.SGD, tf.bfloat16, False, 0),
        (eb.optimizers.SGD, tf.float32, True, 0),
        (lambda: eb.optimizers.SGD(clipvalue=1.0), tf.float32, False, 0),
        (lambda: eb.optimizers.SGD(loss_scale_factor=2.0), tf.float32, False, 0),
        (lambda: eb.optimizers.LossScaleOptimizer(eb.optimizers.SGD()), tf.float32, False, 0),
    ],
)
def test_an_optimizer_fuses_what_the_docs_say(make, dtype, inner, fused):
    tables, optimizer = [tf.Variable(tf.ones([3, 2], dtype)) for _ in range(2)], make()
    optimizer.build(tables)
    look_up = (tf.function if inner else lambda f: f)(lambda: eb.embedding_bags([IDS] * 2, tables))

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(look_up())
        optimizer.apply(tape.gradient(loss, tables))

    graph = tf.function(step).get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    assert sum(node.op == "ResourceEmbeddingBagUpdate" for node in nodes) == fused
