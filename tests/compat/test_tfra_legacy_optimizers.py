"""compat.tfra: the optimizers of `tf_keras.optimizers.legacy` on dynamic tables."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents

pytestmark = pytest.mark.picks_devices

tf_keras = pytest.importorskip("tf_keras")
de, legacy = eb.compat.tfra, tf_keras.optimizers.legacy
OPTIMIZERS = {
    "Adadelta": {},
    "Adagrad": {"initial_accumulator_value": 0.3},
    "Adam": {"amsgrad": True},
    "Adamax": {"clipnorm": 0.5},
    "Ftrl": {"l1_regularization_strength": 0.01},
    "Nadam": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "SGD": {"momentum": 0.9, "decay": 0.1},
}


def train(run, name, is_dynamic, wrap):
    """A step is dense on the rows in use, so the other variable has no more than those."""
    start, ids = np.random.default_rng(0).random([3, 2], np.float32), [0, 1, 1, 2]
    optimizer, scale = getattr(legacy, name)(0.05, **OPTIMIZERS[name]), tf.Variable(0.5)
    if is_dynamic:
        table = de.Variable(dim=2, devices=["CPU:0"] * 2)
        run(table.upsert(np.arange(3), start))
        de.DynamicEmbeddingOptimizer(optimizer)
    else:
        table = tf.Variable(start)

    def rows():
        return de.embedding_lookup(table, ids) if is_dynamic else tf.gather(table * 1, ids)

    @wrap
    def step():
        optimizer_op = optimizer.minimize(
            lambda: tf.reduce_sum(tf.square(rows() * scale - [[1], [2], [0], [-1]])),
            lambda: [scale, *(table.trainable_store.values() if is_dynamic else [table])],
        )
        return None if wrap is tf.function else optimizer_op

    op = None if tf.executing_eagerly() else step()
    run(tf.compat.v1.global_variables_initializer())
    for _ in range(5):
        step() if op is None else run(op)
    assert run(optimizer.iterations) == 5
    return run(tf.concat([tf.reshape(rows(), [-1]), [scale]], axis=0))


@pytest.mark.filterwarnings("ignore:Converting sparse IndexedSlices")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_equal_those_of_a_dense_variable(run, name):
    results = [train(run, name, is_dynamic, lambda own: own) for is_dynamic in (True, False)]
    assert_allclose(*results, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Converting sparse IndexedSlices")
def test_steps_in_a_function():
    results = [train(np.asarray, "Nadam", is_dynamic, tf.function) for is_dynamic in (True, False)]
    assert_allclose(*results, rtol=1e-5, atol=1e-6)


def test_it_keeps_its_settings_and_resumes_from_a_checkpoint(tmp_path):
    def resume():
        table, given = de.Variable(), legacy.SGD(5.0, momentum=0.5)
        optimizer = de.DynamicEmbeddingOptimizer(de.DynamicEmbeddingOptimizer(given))
        assert optimizer is given
        optimizer.learning_rate = 1.0
        checkpoint = tf.train.Checkpoint(table=table, optimizer=optimizer)
        checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
        store = table.trainable_store
        optimizer.minimize(lambda: de.embedding_lookup(table, [4]), lambda: list(store.values()))
        checkpoint.save(tmp_path / "checkpoint")
        slot = optimizer.get_slot(table.get_trainable_by_name("embedding_lookup"), "momentum")
        assert table.get_slot_variables(optimizer) == [slot.params]
        return contents(table)[4], contents(slot.params)[4], int(optimizer.iterations)

    assert [resume(), resume()] == [([-1], [-1], 1), ([-2.5], [-1.5], 2)]


def test_several_replicas_are_refused():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        table, optimizer = de.Variable(), de.DynamicEmbeddingOptimizer(legacy.SGD())
    arguments = (lambda: de.embedding_lookup(table, [1]), lambda: [*table.trainable_store.values()])
    with pytest.raises(TypeError, match="SGD cannot train a dynamic table in several replicas"):
        strategy.run(optimizer.minimize, arguments)


def test_what_is_refused():
    with tf.Graph().as_default(), pytest.raises(TypeError, match="do not run in a TF 1 graph"):
        de.DynamicEmbeddingOptimizer(keras.optimizers.Adam())
    with pytest.raises(TypeError, match=r"Take it from tf_keras\.optimizers\.legacy"):
        de.DynamicEmbeddingOptimizer(tf_keras.optimizers.Adam())
    with pytest.raises(TypeError, match="Wrap the one inside it"):
        de.DynamicEmbeddingOptimizer(tf_keras.mixed_precision.LossScaleOptimizer(legacy.SGD()))
    with pytest.raises(TypeError, match="Adam keeps no slots in tables of their own"):
        de.Variable().get_slot_variables(keras.optimizers.Adam())
