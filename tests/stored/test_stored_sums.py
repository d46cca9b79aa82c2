"""Stored files with RoutedDense and sparse sums must keep opening. Never regenerate them."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.1/sums"
# The matrices are [[1], [0]], [[9], [9]] and [[1], [2]], and their biases 10, 20 and 30.
X = tf.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
ROUTES = tf.constant([2, 0, 2], tf.int64)
OUTPUT = [[35], [13], [47]]


@pytest.mark.skipif(
    "input_axes" not in keras.initializers.GlorotUniform().get_config(),
    reason="This Keras cannot read the GlorotUniform of the later one that wrote the file.",
)
def test_a_keras_file():
    assert_array_equal(keras.saving.load_model(FIXTURES / "model.keras")([X, ROUTES]), OUTPUT)


def test_a_saved_model_with_every_op():
    loaded = tf.saved_model.load(FIXTURES / "saved_model")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(X)
        output = loaded.route(X, ROUTES)
        rows = loaded.sum_rows(eb.CooTensor([[2, 1], [0, 0], [2, 3]], X, [3, 4, 2]))
    assert_array_equal(output, OUTPUT)
    assert_array_equal(tape.gradient(output, X), [[1, 2], [1, 0], [1, 2]])
    assert_array_equal(rows.to_dense(), [7, 0, 14])
    gradient = tape.gradient(rows.values, X, tf.constant([10.0, 20.0]))
    assert_array_equal(gradient, [[20, 20], [10, 10], [20, 20]])
