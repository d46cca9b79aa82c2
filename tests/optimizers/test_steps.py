"""A step moves the rows that were read, by their whole gradient, and no others."""

import functools
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.python.eager import context

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, summed, train
from tests.support.optimizers import slices
from tests.support.problems import T, on_path

WRAPS = [lambda step: step, tf.function]


def fixed(**options):
    return eb.EmbeddingBag(4, 2, weights=[T], **options)


def state_of(optimizer, variables):
    slots = [variable for variable in optimizer.variables if len(variable.shape)]
    return [np.array(variable) for variable in (*variables, *slots)]


@pytest.mark.parametrize("how", ["graph", "eager", "xla", "portable", "many", "mirrored"])
def test_a_stock_optimizer_gets_the_sum_for_a_layer_that_is_called_twice(how, mirrored):
    with (mirrored if how == "mirrored" else tf.distribute.get_strategy()).scope():
        layer, ids = fixed(), keras.Input([1], dtype="int64")
        many = eb.MultiEmbeddingBag({"t": layer}, {"a": "t", "b": "t"})
        first, second = (
            many({"a": ids, "b": ids}).values() if how == "many" else map(layer, [ids] * 2)
        )
        model = keras.Model(ids, first + 2 * second)
        options = {"run_eagerly": how == "eager", "jit_compile": how == "xla"}
        model.compile(keras.optimizers.Adagrad(0.1, 0.0), summed, **options)
    on_path(how if how == "portable" else "native", model.fit)(
        np.ones([2, 1], int), np.ones(2), verbose=0
    )
    assert_allclose(layer.embeddings, [T[0], [2.9, 3.9], *T[2:]], rtol=1e-6)


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_two_lookups_give_one_gradient_with_distinct_rows(wrap, dtype):
    table = tf.Variable(tf.cast(T, dtype))

    @wrap
    def gradient():
        with tf.GradientTape() as tape:
            output = eb.embedding_bag([[3, 1]], table) + 2 * eb.embedding_bag([[1]], table)
        return tape.gradient(output, table)

    found = gradient()
    assert (found.indices.numpy().tolist(), found.dtype) == ([1, 3], dtype)
    assert_array_equal(tf.cast(found.values, tf.float32), [[3, 3], [1, 1]])


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("options", [{}, {"clipnorm": 9.0}])
@pytest.mark.parametrize("how", ["eager", "graph", "xla", "xla lookup", "compiled later"])
def test_a_batch_of_padding_moves_no_row(how, options, sharded):
    variables = [tf.Variable(part) for part in np.split(T, 1 + sharded)]
    optimizer = eb.optimizers.SGD(0.1, 0.9, weight_decay=0.5, **options)
    optimizer.build(variables)

    def pool(ids):
        with eb.portable():
            return eb.embedding_bag(ids, variables, padding_index=-1)

    def step(ids):
        with tf.GradientTape() as tape:
            output = lookup(ids)
        optimizer.apply(tape.gradient(output, variables))

    lookup = tf.function(pool, jit_compile=True) if how == "xla lookup" else pool
    if how == "compiled later":
        with eb.portable():
            concrete = tf.function(step).get_concrete_function(tf.TensorSpec([1, 2], tf.int32))
        step = tf.function(lambda ids: concrete(ids), jit_compile=True)
    elif how != "eager":
        step = tf.function(step, jit_compile=how == "xla")
    step(tf.constant([[0, 2]]))
    before = state_of(optimizer, variables)
    assert_array_equal(np.any(np.vstack(variables) != T, axis=1), [True, False, True, False])
    step(tf.constant([[-1, -1]]))
    assert_array_equal(state_of(optimizer, variables), before)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("batch", [None, 1])
def test_a_feature_that_the_loss_does_not_use_moves_no_row(run_eagerly, batch):
    layer = eb.MultiEmbeddingBag(
        {"a": fixed(), "b": fixed()}, {"used": "a", "spare": "b", "too": "a"}
    )
    ids = keras.Input([1], dtype="int64")
    model = keras.Model(ids, layer({"used": ids, "spare": ids, "too": ids + 1})["used"])
    model.compile(eb.optimizers.SGD(1.0, 0.9, weight_decay=0.5), summed, run_eagerly=run_eagerly)
    data = tf.data.Dataset.from_tensor_slices(([[1]], [0])).batch(1, drop_remainder=bool(batch))
    model.fit(data, verbose=0, shuffle=False)
    assert_array_equal(model.get_weights(), [[T[0], T[1] / 2 - 1, *T[2:]], T])


@pytest.mark.parametrize("in_a_map", [False, True])
def test_the_loss_scaling_of_compile_sees_every_copy_of_a_row(in_a_map):
    inner = eb.optimizers.Adam()
    if in_a_map and hasattr(keras.optimizers, "MultiOptimizer"):
        inner = keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(inner))
    model = keras.Sequential([fixed()])
    model.dtype_policy = "mixed_float16"
    model.compile(inner)
    # So many rows that nothing could sweep them.
    shape = tf.constant([2**40, 2], tf.int64)
    for values in ([[np.inf, 0], [0, 0]], [[0, 0], [np.inf, 0]]):
        gradient = tf.IndexedSlices(tf.constant(values), tf.constant([1, 1]), shape)
        model.optimizer.apply([gradient], model.weights)
    assert_array_equal(model.weights[0], T)
    assert model.optimizer.dynamic_scale.numpy() == 2**13


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("power", [-0.5, -0.6])
def test_ftrl_at_a_rate_of_zero_changes_nothing(path, power, dtype):
    warm_up = keras.optimizers.schedules.PolynomialDecay(0.0, 1, 0.5)
    variables = [tf.Variable(tf.cast(T, dtype)) for _ in range(2)]
    optimizer = eb.optimizers.Ftrl(warm_up, power, beta=0.1, weight_decay=0.5)
    optimizer.build(variables)
    before = state_of(optimizer, variables)
    step = on_path(path, lambda: optimizer.apply([slices([1], [[1, 1]]), tf.ones([4, 2])]))
    step()
    assert_array_equal(state_of(optimizer, variables), before)
    step()
    assert all(
        np.isfinite(each).all() and np.all(each[1] != T[1]) for each in map(np.array, variables)
    )


def test_nor_does_it_change_a_dynamic_table():
    table = make_table(shards=2)
    table.upsert([1], [[1, 2]])
    train(table, eb.optimizers.Ftrl(0.0), [1, 2])
    assert contents(table) == {1: [1, 2]}


def table_and_step(kind):
    if kind == "variable":
        table = variable = tf.Variable(T)
    else:
        table = make_table(shards=1 + (kind == "sharded"))
        table.upsert(range(4), T)
        (variable,) = table.trainable_variables
    optimizer = eb.optimizers.SGD(1.0)
    optimizer.build([variable])
    return table, lambda: optimizer.apply([slices([0, 2], np.ones([2, 2]))])


@pytest.mark.parametrize("kind", ["variable", "dynamic", "sharded"])
@pytest.mark.parametrize("traced", ["nothing", "all", "the lookup"])
@pytest.mark.parametrize("is_updated", [False, True])
def test_the_weights_gradient_is_for_the_rows_that_were_read(kind, traced, is_updated):
    table, step = table_and_step(kind)

    def pool(weights):
        return eb.embedding_bag([[0, 2]], table, weights)

    def gradient(weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = (tf.function(pool) if traced == "the lookup" else pool)(weights)
        if is_updated:
            step()
        return tape.gradient(output, weights)

    gradient = tf.function(gradient) if traced == "all" else gradient
    if is_updated and traced != "nothing" and kind != "sharded":
        with pytest.raises(
            (RuntimeError, tf.errors.InvalidArgumentError), match="before the update"
        ):
            gradient(tf.ones([1, 2]))
    else:
        assert_array_equal(gradient(tf.ones([1, 2])), [[3, 11]])


def test_so_is_the_gradient_under_max_norm():
    table, gradients = tf.Variable(T), []
    for is_updated in (False, True):
        with tf.GradientTape() as tape:
            output = eb.embedding_bag([[0, 2]], table, max_norm=3.0)
        if is_updated:
            table.assign(-T[::-1])
        gradients.append(tf.convert_to_tensor(tape.gradient(output, table)))
    assert_array_equal(*gradients)


def two_tables_step(optimizer, wrap, initial=0.0):
    """A gradient of 1 for row 0 of two tables that share a lookup."""
    tables = [tf.Variable([[initial], [initial]], name=name) for name in ("slow", "fast")]
    optimizer.build(tables)

    @wrap
    def step():
        with tf.GradientTape() as tape:
            outputs = eb.embedding_bags([[[0]], [[0]]], tables)
        optimizer.apply(tape.gradient(outputs, tables))

    step()
    assert [table[1, 0] for table in tables] == [initial] * 2
    return [float(table[0, 0]) for table in tables]


class TwoRates(eb.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        name = getattr(variable, "path", variable.name)
        super().update_step(gradient, variable, learning_rate * (10 if "fast" in name else 1))


class Clamping(eb.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient, variable, learning_rate)
        self.assign(variable, tf.maximum(variable, 0.0))


class Replacing(eb.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, gradient)


@pytest.mark.parametrize("wrap", WRAPS)
def test_a_subclass_that_overrides_update_step(wrap):
    assert two_tables_step(TwoRates(1.0), wrap) == [-1, -10]
    assert two_tables_step(Clamping(1.0), wrap) == [0, 0]
    # As in Keras, the decay is at the optimizer's own rate, and comes with any rule.
    assert two_tables_step(TwoRates(1.0, weight_decay=0.5), wrap, 8.0) == [3, -6]
    assert two_tables_step(Replacing(1.0, weight_decay=0.5), wrap, 8.0) == [3, 3]


def test_such_a_subclass_on_a_dynamic_table():
    table = make_table(1, name="fast")
    train(table, TwoRates(1.0), [5])
    assert contents(table) == {5: [-10]}
    for kind in (Clamping, Replacing):
        with pytest.raises(TypeError, match="has no rows to assign"):
            train(make_table(1), kind(1.0), [5])


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
def test_an_override_that_a_lazy_update_would_pass_by_is_refused(method):
    kind = type("Own", (eb.optimizers.SGD,), {method: lambda *_: None})
    with pytest.raises(TypeError, match=f"Own overrides {method},.*update_step"):
        two_tables_step(kind(1.0), WRAPS[0])


def test_gradients_that_share_their_values():
    table, ones = make_table(1), tf.ones([1, 1])
    gradients = [tf.IndexedSlices(ones, tf.constant([key], tf.int64)) for key in (1, 2)]
    eb.optimizers.SGD(1.0).apply(gradients, table.trainable_variables * 2)
    assert contents(table) == {1: [-1], 2: [-1]}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("key", [1, -1])
def test_adding_gradients_of_a_dynamic_table_is_refused(wrap, key):
    table = make_table(1)

    def gradient():
        with tf.GradientTape() as tape:
            output = table.lookup([key])
        return tape.gradient(output, table.anchor)

    with pytest.raises(
        (ValueError, tf.errors.InvalidArgumentError), match=r"add_n.*a pair for each"
    ):
        wrap(lambda: tf.add_n([gradient(), gradient()]))()


def test_making_and_using_an_optimizer_keeps_no_local_of_its_caller_alive():
    data = np.zeros(1)
    reference = weakref.ref(data)
    train(make_table(), keras.optimizers.LossScaleOptimizer(eb.optimizers.Adam()), [1])
    del data
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "make",
    [
        eb.optimizers.SGD,
        keras.optimizers.SGD,
        lambda: eb.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 9), clipnorm=1),
        lambda: eb.optimizers.LossScaleOptimizer(eb.optimizers.SGD()),
    ],
    ids=["ours", "stock", "clipped", "scaled"],
)
def test_no_update_can_overtake_a_recomputation(make):
    """It reads the graph as Grappler leaves it, since a run loses the race only now and then."""
    layer, scale, optimizer = eb.EmbeddingBag(5, 2), tf.Variable(1.5), make()
    layer.build()
    weights = [scale, layer.embeddings]
    optimizer.build(weights)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            pooled = tf.recompute_grad(lambda ids: scale * layer(ids))(
                tf.constant([[1, 2], [3, 1]])
            )
            loss = tf.reduce_sum(pooled * pooled)
        optimizer.apply(tape.gradient(loss, weights))
        return pooled

    with context.collect_graphs(optimized=True) as graphs:
        step()
    nodes = {node.name: node for node in max(graphs, key=lambda graph: len(graph.node)).node}

    @functools.cache
    def before(name):
        inputs = {each.lstrip("^").split(":")[0] for each in nodes[name].input}
        return inputs.union(*map(before, inputs))

    writes = [node for node in nodes.values() if node.op == "AssignSubVariableOp"]
    assert len(writes) == 2
    for write in writes:
        users = {name for name, node in nodes.items() if write.input[0] in node.input[:1]}
        assert users - before(write.name) == {write.name}


def test_an_update_waits_for_no_custom_gradient_that_it_does_not_need():
    table, optimizer = tf.Variable([[1.0], [2.0]]), eb.optimizers.SGD(1.0)

    @tf.function
    def step(bad_row):
        tf.nn.silu(tf.gather([1.0], bad_row))
        optimizer.apply([slices([1], [[1.0]])], [table])

    step(tf.constant([5]))
    assert_array_equal(table, [[1], [1]])


def test_a_subclass_may_rename_its_slots_and_replace_them():
    class Restarting(eb.optimizers.SGD):
        def add_variable_from_reference(self, reference_variable, name=None, initializer="zeros"):
            return super().add_variable_from_reference(
                reference_variable, f"my_{name}", initializer
            )

        def build(self, variables):
            super().build(variables)
            self.momentums = self.add_optimizer_variables(variables, "momentum", "ones")

    table, optimizer = keras.Variable([[1.0], [2.0]]), Restarting(0.25, momentum=0.5)
    optimizer.apply([slices([1], [[1.0]])], [table])
    assert_array_equal(table, [[1], [2.25]])
    assert_array_equal(optimizer.momentums[0], [[1], [0.25]])


@pytest.mark.parametrize("module", [eb.optimizers, keras.optimizers], ids=["ours", "stock"])
def test_a_dropped_optimizer_frees_its_slots_at_once(module):
    optimizer = module.Adam()
    optimizer.build(fixed().weights)
    reference = weakref.ref(optimizer)
    gc.disable()
    try:
        del optimizer
        assert reference() is None
    finally:
        gc.enable()
