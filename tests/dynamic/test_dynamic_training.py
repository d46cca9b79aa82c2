"""Optimizers on dynamic tables."""

import concurrent.futures

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, random_keys, summed, train
from tests.support.lazy_reference import CONFIGS, LazyReference
from tests.support.optimizers import make, slices

pytestmark = pytest.mark.picks_devices


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_rule_follows_the_reference_as_keys_arrive(name, shards):
    rng = np.random.default_rng(0)
    keys, table = random_keys(rng, 60), make_table(5, "uniform", shards, dtype="float64")
    reference = LazyReference(name, table.lookup(keys), weight_decay=0.5)
    optimizer, seen = make(name, weight_decay=0.5), set()
    for size in (3, 0, 40, 1, 40, 3000):
        rows, values = rng.integers(0, 55, size), rng.normal(size=[size, 5])
        optimizer.apply([slices(keys[rows], values, tf.float64)], table.trainable_variables)
        reference.step(rows, values)
        seen |= set(keys[rows].tolist())
        assert set(contents(table)) == seen
    assert_allclose(table.lookup(keys), reference.table, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("sgd", "rowwise", "amsgrad", "ftrl")),  # Each layout of slots.
        *(("momentum", {option: 0.25}) for option in ("clipnorm", "global_clipnorm", "clipvalue")),
        ("adagrad", {"loss_scale_factor": 8.0}),
    ],
)
def test_ten_steps_in_keras_equal_those_of_a_fixed_table(name, options):
    dynamic = eb.DynamicEmbedding(3, "sum", devices=["CPU:0"] * (1 + len(name) % 3))
    fixed = eb.EmbeddingBag(10, 3, keras.initializers.Constant(dynamic.table.lookup(np.arange(10))))
    for layer in (dynamic, fixed):
        ids = keras.Input([4], dtype="int64")
        model = keras.Model(ids, layer(ids) * layer(ids[:, :2]))
        model.compile(make(name, **options), "mse")
        model.fit(np.tile([1, 3, 3, 9], [10, 1]), np.ones([10, 3]), batch_size=1, verbose=0)
        assert model.optimizer.iterations == 10
    assert set(contents(dynamic.table)) == {1, 3, 9}
    assert_allclose(dynamic.table.lookup(np.arange(10)), fixed.embeddings, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("replicas", [1, 2])
def test_one_step_of_fit(replicas, mirrored):
    with (mirrored if replicas == 2 else tf.distribute.get_strategy()).scope():
        layer = eb.DynamicEmbedding(2, "sum", initializer="zeros")
        model = model_of(layer)
        model.compile(eb.optimizers.SGD(0.1), "mse")
    model.fit(np.full([replicas, 1], 7), np.ones([replicas, 2]), verbose=0)
    assert contents(layer.table) == {7: pytest.approx([0.1, 0.1])}


def test_a_table_trains_inside_a_layer_of_the_users_own():
    class Model(keras.Model):
        def build(self, _):
            self.table = make_table(1)

        def call(self, keys):
            return eb.embedding_bag(keys, self.table) + self.table(keys[:, 0])

    model = Model()
    model.compile(eb.optimizers.SGD(1.0), summed)
    model.fit(np.array([[-4, 5]]), np.zeros([1, 1]), verbose=0)
    assert contents(model.table) == {-4: [-2], 5: [-1]}


def test_a_frozen_table_stays_as_it_is():
    layer = eb.DynamicEmbedding(2, "sum")
    model = keras.Sequential([layer, keras.layers.Dense(1)])
    layer.trainable = False
    model.compile("adam", "mse")
    model.fit(np.array([[1, 2]]), np.ones([1, 1]), verbose=0)
    assert layer.table.size() == 0


def test_gradients_pass_through_functions_and_conditionals_to_bare_variables():
    table = make_table(1, evict="frequency")

    @tf.function
    def lookup(keys, twice):
        first = eb.embedding_bag(keys, table)
        return tf.cond(twice, lambda: first + eb.embedding_bag(keys, table), lambda: first)

    optimizer = eb.optimizers.SGD(1.0)
    for keys, twice in [([[-3, -3]], True), ([[8]], False)]:
        with tf.GradientTape() as tape:
            output = lookup(tf.constant(keys, tf.int64), tf.constant(twice))
        variables = tape.watched_variables()
        optimizer.apply(tape.gradient(output, variables), variables)
    assert contents(table) == {-3: [-4], 8: [-1]}
    table.shrink(1)
    assert set(contents(table)) == {-3}


@pytest.mark.parametrize("key", [-7, 7])
@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop"])
def test_a_stock_optimizer_is_refused(name, key):
    model = model_of(eb.DynamicEmbedding(2, "sum"))
    model.compile(name, "mse")
    with pytest.raises(TypeError, match="from_keras"):
        model.fit(np.array([[key]]), np.ones([1, 2]), verbose=0)
    with pytest.raises(TypeError, match="from_keras"):
        train(make_table(), keras.optimizers.get(name), [key])


@pytest.mark.parametrize("option", [{"use_ema": True}, {"gradient_accumulation_steps": 2}])
def test_options_that_need_every_row_are_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        train(make_table(), eb.optimizers.Adam(**option), [1])


def test_a_gradient_that_was_made_dense_is_refused():
    layer = eb.DynamicEmbedding(2, "sum")
    layer.table.anchor.regularizer = keras.regularizers.L2()
    model = model_of(layer)
    model.compile(eb.optimizers.SGD(), "mse")
    with pytest.raises(ValueError, match=r"made dense.*regularizer"):
        model.fit(np.array([[-1]]), np.ones([1, 2]), verbose=0)


def test_loss_scaling_that_compile_adds():
    layer = eb.DynamicEmbedding(1, "sum", initializer="zeros", dtype="mixed_float16")
    keys = keras.Input([1], dtype="int64")
    model = keras.Model(keys, layer(keys))
    model.dtype_policy = "mixed_float16"
    model.compile(eb.optimizers.SGD(0.5), "mse")
    model.fit(np.array([[9]]), np.array([[1e3]]), verbose=0)  # Overflows.
    assert layer.table.size() == 0
    model.fit(np.array([[2**40]]), np.array([[0.25]]), verbose=0)
    assert contents(layer.table) == {2**40: [0.25]}


def test_an_overflow_on_one_replica_skips_the_step(mirrored):
    with mirrored.scope():
        layer = eb.DynamicEmbedding(1, "sum", initializer="zeros", dtype="mixed_float16")
        model = model_of(layer)
        model.compile(eb.optimizers.LossScaleOptimizer(eb.optimizers.SGD(0.5)), "mse")
    keys = np.array([[1], [2]])
    model.fit(keys, np.array([[0.25], [1e3]]), shuffle=False, verbose=0)
    assert layer.table.size() == 0
    model.fit(keys, np.array([[0.25], [0.5]]), shuffle=False, verbose=0)
    assert contents(layer.table) == {1: [0.125], 2: [0.25]}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_small_updates_of_16_bit_rows_add_up_alike_in_any_shards(dtype):
    tables = [make_table(64, "ones", shards, dtype=dtype) for shards in (1, 3)]
    for table in tables:
        optimizer = eb.optimizers.SGD(1e-4)
        for _ in range(50):
            train(table, optimizer, list(range(100)))
    assert contents(tables[0]) == contents(tables[1])
    assert np.mean(list(contents(tables[0]).values())) == pytest.approx(0.995, abs=3e-4)


def test_each_rule_keeps_slots_of_its_own():
    table, momentum = make_table(1), eb.optimizers.SGD(1.0, 0.5)
    train(table, momentum, [1])
    train(table, eb.optimizers.Adagrad(1.0, 3.0, epsilon=0), [1])
    table.upsert([2], [[10]])
    train(table, momentum, [1, 2])
    assert contents(table) == {1: [-1 - 0.5 - 1.5], 2: [9]}


def test_readers_see_whole_rows_while_the_table_trains_grows_and_evicts():
    table, optimizer = make_table(32, max_size=30_000), eb.optimizers.SGD(1.0)
    keys = np.arange(100_000).reshape(-1, 10)

    def read():
        while not training.done():
            pooled = eb.embedding_bag(keys, table).numpy()
            assert_array_equal(pooled, np.broadcast_to(pooled[:, :1], pooled.shape))

    def write():
        for step in range(40):
            train(table, optimizer, np.arange(2000 * step, 2000 * step + 8000))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        training = pool.submit(write)
        for task in [training, pool.submit(read), pool.submit(read)]:
            task.result()
    assert table.size() == 30_000


def test_a_frozen_layer_freezes_the_table_that_it_is_given():
    assert not model_of(
        eb.DynamicEmbedding(table=make_table(), trainable=False)
    ).trainable_variables


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, eb.optimizers.LossScaleOptimizer])
def test_a_table_in_several_pairs_gets_each_gradient_once(wrap):
    table, optimizer = make_table(1), wrap(eb.optimizers.SGD(1.0, global_clipnorm=1))
    gradients = []
    for keys in ([1] * 3, [2] * 4):
        with tf.GradientTape() as tape:
            output = optimizer.scale_loss(
                eb.embedding_bag(keys[:1], table) + eb.embedding_bag(keys[1:], table)
            )
        gradients += tape.gradient(output, [table.anchor] * len(keys))
    optimizer.apply(gradients, [table.anchor] * len(gradients))
    assert contents(table) == {1: [pytest.approx(-0.6)], 2: [pytest.approx(-0.8)]}


def test_stock_loss_scaling_and_an_optimizer_of_tf1_are_refused_by_name():
    table = eb.DynamicTable(2)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(table.lookup([7, -7]))
    pairs = [(tape.gradient(loss, table.anchor), table.anchor)]
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    for optimizer in (scaled, tf.compat.v1.train.GradientDescentOptimizer(0.1)):
        with pytest.raises(TypeError, match="stock optimizer cannot train"):
            optimizer.apply_gradients(pairs)
    assert table.size() == 0
