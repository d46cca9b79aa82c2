"""Files that earlier releases wrote must keep opening. Add fixtures; never regenerate them."""

from pathlib import Path

import keras
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb

FIXTURES = Path(__file__).parent / "fixtures/0.1"
# The table is [[1, 2], [3, 4], [5, 6], [7, 8]], pooled by `mean` with padding_index=-1.
IDS = tf.ragged.constant([[0, 1, 2], [-1], [3]], tf.int64)
MEANS = [[3, 4], [0, 0], [7, 8]]


def test_a_keras_file():
    assert_allclose(keras.saving.load_model(FIXTURES / "model.keras")(IDS), MEANS)


def test_a_weights_file():
    ids = keras.Input([None], dtype="int64", ragged=True)
    model = keras.Model(ids, eb.EmbeddingBag(4, 2, combiner="mean", padding_index=-1)(ids))
    model.load_weights(FIXTURES / "model.weights.h5")
    assert_allclose(model(IDS), MEANS)


def test_a_saved_model_with_every_op():
    loaded = tf.saved_model.load(FIXTURES / "saved_model")
    outputs, gradients = loaded.run(IDS.to_sparse(), [0, 1, 2, 3], [0, 0, 0, 2])
    assert len(outputs) == len(gradients) == 4
    for output, gradient in zip(outputs, gradients, strict=True):
        assert_allclose(output, MEANS)
        assert_allclose(gradient, [[1 / 3] * 2] * 3 + [[1, 1]])
