"""`from_keras` on the optimizers that have no kernel. Keras's own step judges them."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, train
from tests.support.optimizers import slices
from tests.support.problems import on_path

ROWS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
USED, IDS = [0, 1, 3], [3, 0, 1, 3]
NAMES = ["Adadelta", "Adamax", "Nadam", "Lion", "ScheduleFreeAdamW"]
NAMES = [name for name in NAMES if hasattr(keras.optimizers, name)]


@keras.saving.register_keras_serializable("tests")
class Heavy(keras.optimizers.Optimizer):
    """A user's own. Its slot starts at 1, it assigns by itself, and its config lacks `drag`."""

    def __init__(self, learning_rate=0.1, drag=0.5, **options):
        super().__init__(learning_rate, **options)
        self._drags = (drag, 0.0)

    def build(self, variables):
        super().build(variables)
        self.speeds = [self.add_variable_from_reference(v, "speed", "ones") for v in variables]

    def update_step(self, gradient, variable, learning_rate):
        speed = self.speeds[self._get_variable_index(variable)]
        speed.assign(self._drags[0] * speed - gradient)
        variable.assign_add(learning_rate * speed * (2 if "fast/" in variable.name else 1))


def stock(name, **options):
    if name == "Heavy":
        return Heavy(drag=0.25, **options)
    return getattr(keras.optimizers, name)(0.1, **options)


def expected_rows(optimizer, gradients, start=ROWS):
    used = keras.Variable(start[USED])
    for values in gradients:
        optimizer.apply([tf.math.unsorted_segment_sum(values, [2, 0, 1, 2], 3)], [used])
    rows = start.copy()
    rows[USED] = used
    return rows


def gradients(count=3):
    return np.random.default_rng(1).normal(size=(count, 4, 3)).astype(np.float32)


@pytest.mark.parametrize("name", [*NAMES, "Heavy"])
def test_the_rows_in_use_take_its_own_step(name, path):
    options = {"weight_decay": 0.25, "clipnorm": 2.0}
    table, optimizer = tf.Variable(ROWS), eb.optimizers.from_keras(stock(name, **options))
    optimizer.build([table])
    step = on_path(
        path, lambda values: optimizer.apply([tf.IndexedSlices(values, tf.constant(IDS))])
    )
    for values in gradients():
        step(tf.constant(values))
    assert_allclose(table, expected_rows(stock(name, **options), gradients()), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("name", "shards"), list(zip([*NAMES, "Heavy"], [1, 2] * 3, strict=False)))
def test_a_dynamic_table_takes_it_too(name, shards):
    table = make_table(3, 0.5, shards)
    optimizer = eb.optimizers.from_keras(stock(name, weight_decay=0.25))
    table.upsert(range(1, 5), ROWS[1:])  # Key 0 arrives in the first step.
    weights = table.trainable_variables
    optimizer.build(weights)
    step = tf.function(lambda *own: optimizer.apply([tf.IndexedSlices(*own)]))
    for values in gradients():
        step(values, tf.constant(IDS))
    expected = expected_rows(
        stock(name, weight_decay=0.25), gradients(), np.float32([[0.5] * 3, *ROWS[1:]])
    )
    assert_allclose(table.lookup(range(5)), expected, rtol=1e-4, atol=1e-6)


def test_admission_and_eviction_hold():
    table, optimizer = make_table(admit_after=2, max_size=1), eb.optimizers.from_keras("lion")
    for keys, held in (([1], []), ([1, 2], [1]), ([2], [2])):
        train(table, optimizer, keys)
        assert table.export()[0].numpy().tolist() == held


def test_a_16_bit_table_adds_up_small_steps():
    table = tf.Variable(tf.ones([2, 2000], tf.bfloat16))
    optimizer = eb.optimizers.from_keras(keras.optimizers.Lion(1e-3))
    for _ in range(10):
        optimizer.apply([slices([0], np.ones([1, 2000]))], [table])
    assert_allclose(np.float64(table).mean(axis=1), [0.99, 1], atol=5e-4)


def test_a_bad_row_changes_nothing():
    table, optimizer = tf.Variable(ROWS), eb.optimizers.from_keras("adamax")
    with pytest.raises(tf.errors.InvalidArgumentError, match="7"):
        optimizer.apply([slices([0, 7], ROWS[:2])], [table])
    assert_array_equal(table, ROWS)


def compiled(optimizer):
    ids = keras.Input([2], dtype="int64")
    tables = eb.EmbeddingBag(5, 3, weights=ROWS), eb.DynamicEmbedding(3, "sum", seed=1)
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Model(ids, dense(tables[0](ids) * tables[1](ids)))
    model.compile(eb.optimizers.from_keras(optimizer), "mse")
    return model


BATCH = np.array([[0, 1], [3, 3]]), np.ones([2, 1])


@pytest.mark.parametrize("make", [keras.optimizers.Nadam, Heavy])
def test_it_resumes_from_a_file(make, tmp_path):
    (model := compiled(make(0.1))).train_on_batch(*BATCH)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded.optimizer) is type(model.optimizer)
    for each in (model, loaded):
        each.train_on_batch(*BATCH)
    assert_array_equal(loaded(BATCH[0]), model(BATCH[0]))


def test_it_takes_over_the_state():
    table, source = keras.Variable(ROWS[USED]), stock("Nadam")
    source.apply([tf.math.unsorted_segment_sum(gradients()[0], [2, 0, 1, 2], 3)], [table])
    eb.optimizers.from_keras(source).apply([slices([2, 0, 1, 2], gradients()[1])], [table])
    assert_allclose(table, expected_rows(stock("Nadam"), gradients(2))[USED], rtol=1e-5)


@pytest.mark.picks_devices
def test_replicas_give_the_numbers_of_one(mirrored):
    predictions = []
    for strategy in (mirrored, tf.distribute.get_strategy()):
        with strategy.scope():
            model = compiled(keras.optimizers.Adamax(0.1))
        model.fit(*BATCH, epochs=2, shuffle=False, verbose=0)
        predictions.append(model(BATCH[0]))
    assert_allclose(*predictions, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Lamb", "depends on the other rows"),
        ("Adafactor", "one number for each"),
        ("Muon", ""),
    ],
)
def test_the_rest_are_refused_by_name(name, cause):
    with pytest.raises(TypeError, match=f"{name} cannot be made lazy: .*{cause}"):
        eb.optimizers.from_keras(getattr(keras.optimizers, name)())


def test_its_step_sees_the_name_that_keras_would_show_it():
    layer = eb.EmbeddingBag(1, 1, "zeros", name="fast")
    layer([[0]])
    eb.optimizers.from_keras(Heavy(1.0, 0.0)).apply([slices([0], [[1]])], layer.weights)
    assert layer([[0]]) == -2


def test_slots_outside_lists_are_refused():
    class ByKey(Heavy):
        def build(self, variables):
            super().build(variables)
            self.speeds = dict(enumerate(self.speeds))

    with pytest.raises(TypeError, match="ByKey cannot be made lazy: its step does not run"):
        eb.optimizers.from_keras(ByKey())


def test_it_pickles():
    optimizer = eb.optimizers.from_keras(keras.optimizers.Lion(beta_1=0.5))
    copy = pickle.loads(pickle.dumps(optimizer))
    assert (type(copy), copy.beta_1) == (type(optimizer), 0.5)
