"""Stored optimizer state, and the remaining kinds of table, must keep opening. Never regenerate."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, model_of, train
from tests.support.lazy_reference import LazyReference
from tests.support.optimizers import make

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.1/training"
de, v1 = eb.compat.tfra, tf.compat.v1
ROW = [[1.0, 2.0]]
RULES = ["momentum", "nesterov", "adagrad", "rowwise", "adam", "amsgrad", "ftrl", "ftrl_power"]


def after_steps(rule, count):
    expected = LazyReference(rule, ROW)
    for _ in range(count):
        expected.step([0], [[1, 1]])
    return expected.table


@pytest.mark.parametrize("rule", ["momentum", "adagrad", "rowwise", "amsgrad", "ftrl"])
def test_a_keras_file_resumes_its_optimizer(rule):
    """ROW after one step with a gradient of ones. "momentum" is inside a LossScaleOptimizer."""
    model = keras.saving.load_model(FIXTURES / f"{rule}.keras")
    gradient = tf.IndexedSlices(model.optimizer.scale_loss(tf.ones([1, 2])), tf.constant([0]))
    model.optimizer.apply([gradient], model.trainable_variables)
    assert_allclose(model.get_weights()[0], after_steps(rule, 2), rtol=1e-5)


def test_a_dynamic_table_keeps_the_slots_of_every_rule():
    """Key i is ROW after one step of rule i."""
    table = make_table()
    tf.train.Checkpoint(table=table).read(str(FIXTURES / "slots")).assert_consumed()
    for key, rule in enumerate(RULES):
        optimizer = make(rule)
        optimizer.iterations.assign(1)
        train(table, optimizer, [key])
        assert_allclose(table.lookup([key]), after_steps(rule, 2), rtol=1e-5, err_msg=rule)


@pytest.mark.parametrize(
    ("dtype", "key_dtype", "initializer", "keys", "unseen"),
    [
        (
            "float64",
            "string",
            "random_normal",
            ["to", "be"],
            [0.07144174190730568, 0.03796719997517898],
        ),
        ("float16", "int32", "truncated_normal", [-1, 5], [0.0296478271484375, -0.04766845703125]),
        ("bfloat16", "int64", "uniform", [2**62, 5], [0.0286865234375, -0.0108642578125]),
    ],
)
def test_every_type_of_key_and_row(dtype, key_dtype, initializer, keys, unseen):
    """The first key has ROW. The other has its first value, by the stored seed."""
    table = make_table(2, initializer, dtype=dtype, key_dtype=key_dtype)
    tf.train.Checkpoint(**{dtype: table}).read(str(FIXTURES / "types")).expect_partial()
    assert_allclose(tf.cast(table.lookup(keys), tf.float64), [*ROW, unseen], rtol=1e-12)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantized_weights_file(mode):
    layer = eb.EmbeddingBag(1, 3)
    model = model_of(layer)
    layer.quantize(mode)
    model.load_weights(FIXTURES / f"{mode}.weights.h5")
    assert_array_equal(model(np.array([[0]])), [[0, 255, 17]])


def test_a_keras_file_with_the_layer_of_recommenders_addons():
    model = keras.saving.load_model(FIXTURES / "tfra.keras")
    assert isinstance(model.layers[-1].params.restrict_policy, de.FrequencyRestrictPolicy)
    assert_array_equal(model(np.array([[4]])), [ROW])


# In both of these, key 4 has had one step of this optimizer from zero.
def momentum():
    return de.DynamicEmbeddingOptimizer(v1.train.MomentumOptimizer(1.0, 0.5))


def test_an_object_checkpoint_of_a_variable_of_recommenders_addons():
    table = de.Variable(name="items")
    tf.train.Checkpoint(table=table).read(str(FIXTURES / "tfra_objects")).expect_partial()
    momentum().minimize(lambda: de.embedding_lookup(table, [4]))
    assert_array_equal(table.lookup([4]), [[-2.5]])


def test_a_checkpoint_of_a_tf1_saver():
    with tf.Graph().as_default(), v1.Session() as session:
        table = de.get_variable("items")
        step = momentum().minimize(de.embedding_lookup(table, [4]))
        v1.train.Saver().restore(session, str(FIXTURES / "tfra_names"))
        session.run(step)
        assert_array_equal(session.run(table.lookup([4])), [[-2.5]])
