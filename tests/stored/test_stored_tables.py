"""Stored files with many tables and quantized ones must keep opening. Never regenerate them."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.1/tables"
# "seen" and "liked" take the mean in [[0, 255, 17], [-255, 0, -34]], and "tags" the sum in
# [[10], [20]]. Neither 8 bits nor 4 round these.
IDS = {
    "seen": tf.constant([[0, 1]], tf.int64),
    "tags": tf.constant([[1, 1]], tf.int64),
    "liked": tf.constant([[1, 1]], tf.int64),
}
OUTPUT = [[-127.5, 127.5, -8.5, 40, -255, 0, -34]]


@pytest.mark.parametrize("mode", [None, "int8", "int4"])
def test_a_keras_file(mode):
    model = keras.saving.load_model(FIXTURES / f"{mode or 'float32'}.keras")
    assert isinstance(model.layers[-1], eb.MultiEmbeddingBag)
    assert model.layers[-1].quantization_mode == mode
    assert_array_equal(model(IDS), OUTPUT)


def test_a_saved_model_with_every_op():
    loaded = tf.saved_model.load(FIXTURES / "saved_model")
    for function in (loaded.float32, loaded.int8, loaded.int4):
        assert_array_equal(function(IDS), OUTPUT)
    weights = tf.constant([[2.0, 1.0]])
    with tf.GradientTape() as tape:
        tape.watch(weights)
        output = loaded.from_tensor(IDS["seen"], weights)
    assert_array_equal(output, [[-255, 510, 0]])
    assert_array_equal(
        tape.gradient(output, weights, tf.constant([[1.0, 2.0, 3.0]])), [[561, -357]]
    )
