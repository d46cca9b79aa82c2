"""Files that earlier releases wrote must keep opening. Add fixtures; never regenerate them."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, model_of, train

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.1"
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


# After a step of momentum on the keys 7 and 9, of which 9 still awaits its admission.
DYNAMIC = FIXTURES / "dynamic"
KEYS, ROWS = [7, -1, 9], [[0.9, 1.9], [3, 4], [0.004417053, 0.04704122]]


@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5", "checkpoint", "delta.npz"])
def test_a_dynamic_table(file):
    model = model_of(eb.DynamicEmbedding(2, "sum", admit_after=2))
    if file == "model.keras":
        model = keras.saving.load_model(DYNAMIC / file)
    table = model.layers[-1].table
    if file == "model.weights.h5":
        model.load_weights(DYNAMIC / file)
    elif file == "checkpoint":
        tf.train.Checkpoint(table=table).read(str(DYNAMIC / file)).assert_consumed()
    elif file == "delta.npz":
        table.apply_delta(DYNAMIC / file)
    assert_allclose(table.lookup(KEYS), ROWS, rtol=1e-6)
    assert table.size() == 2

    if file != "delta.npz":
        train(table, eb.optimizers.SGD(0.1, momentum=0.9), [7, 9])
        assert_allclose(table.lookup(7), [0.71, 1.71], rtol=1e-6)
        assert table.size() == 3


def test_a_saved_model_with_dynamic_tables_of_one_shard_and_two():
    loaded = tf.saved_model.load(DYNAMIC / "saved_model")
    assert_allclose(loaded.serve([[key] for key in KEYS]), [ROWS] * 2, rtol=1e-6)


def test_a_copy_from_a_checkpoint_takes_the_deltas_of_its_time_alone():
    table = eb.DynamicTable(1)
    tf.train.Checkpoint(table=table).read(str(FIXTURES / "chain/checkpoint")).assert_consumed()
    trainer = eb.DynamicTable(1)
    trainer.export_delta()
    with pytest.raises(ValueError, match="one was missed"):
        table.apply_delta(trainer.export_delta())
    table.apply_delta(FIXTURES / "chain/delta.npz")
    assert contents(table) == {1: [1], 2: [2]}


def test_pickled_weights():
    table = eb.DynamicTable(1)
    table.set_weights(pickle.loads((FIXTURES / "chain/weights.pickle").read_bytes()))
    assert contents(table) == {1: [1]}


@keras.saving.register_keras_serializable(package="tests")
class MasksZero(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.bag = eb.EmbeddingBag(4, 2, mask_zero=True, combiner="mean")
        self.keyed = eb.DynamicEmbedding(2, padding_index=0)
        self.average = keras.layers.GlobalAveragePooling1D()
        self.dense = keras.layers.Dense(1, use_bias=False)

    def call(self, ids):
        return self.dense(self.bag(ids) + self.average(self.keyed(ids)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("functional", [[[11 / 3, 14 / 3]], [[10 / 3, 4]], [[10 / 3, 4]]]),
        ("inputless", [[151]]),
        ("subclassed", [[281]]),
    ],
)
def test_id_0_and_padding_count_as_they_did(name, expected, tmp_path):
    """Each has mask_zero=True, and but for "inputless" averages an unpooled lookup with padding."""
    if name == "inputless" and "quantization_config" not in keras.layers.Dense(1).get_config():
        pytest.skip("This Keras is older than the one that wrote the file's Dense.")
    model = keras.saving.load_model(FIXTURES / f"masks/{name}.keras")
    model.save(tmp_path / "again.keras")
    for each in (model, keras.saving.load_model(tmp_path / "again.keras")):
        assert_allclose(each(np.array([[1, 0, 3]])), expected, rtol=1e-6)
