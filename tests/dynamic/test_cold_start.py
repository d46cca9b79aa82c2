"""What a key without a row reads under `unseen="skip"` and `unseen="shared"`."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, summed, train
from tests.support.serving import in_litert

KEYS = np.array([[1, 2, 9], [9, 8, -1], [2, 9, 9]])  # 8 and 9 have no row, and -1 is padding.
EXPECTED = {
    ("skip", "mean"): [[0, 3], [0, 0], [-2, 4]],
    ("skip", "max"): [[2, 4], [0, 0], [-2, 4]],
    ("shared", "mean"): [[1, 1], [3, -3], [4 / 3, -2 / 3]],
    ("shared", "max"): [[3, 4], [3, -3], [3, 4]],
}


def make(unseen, combiner="mean", shards=1, **options):
    table = make_table(2, 7.0, shards, unseen=unseen, **options)
    table.upsert([1, 2], [[2, 2], [-2, 4]])
    if unseen == "shared":
        table.shared_row.assign([[3, -3]])
    return eb.DynamicEmbedding(combiner=combiner, table=table, padding_index=-1)


@pytest.mark.parametrize(("unseen", "combiner"), EXPECTED)
def test_every_way_of_predicting_agrees(unseen, combiner, tmp_path):
    model = model_of(layer := make(unseen, combiner, 1 + (combiner == "max")))
    answers = [model.predict(KEYS, verbose=0), layer(tf.RaggedTensor.from_tensor(KEYS))]
    answers += [eb.embedding_bag(KEYS, layer.table, combiner=combiner, padding_index=-1)]
    answers += [eb.MultiEmbeddingBag({"t": layer}, {"f": "t"})({"f": KEYS})["f"]]
    model.save(tmp_path / "model.keras")
    answers += [keras.saving.load_model(tmp_path / "model.keras")(KEYS)]
    for i, options in enumerate([{}, {"updatable": True}, {"portable": False}]):
        eb.export(model, tmp_path / str(i), **options)
        server = tf.saved_model.load(tmp_path / str(i))
        answers += [server.serve(KEYS)]
    name = model.inputs[0].name
    answers += [in_litert(tmp_path / "0", **{name: KEYS})]
    eb.export(model, tmp_path / "model.onnx", format="onnx")
    answers += onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {name: KEYS})
    for answer in answers:
        assert_allclose(answer, EXPECTED[unseen, combiner], rtol=1e-6)


@pytest.mark.parametrize(("unseen", "row"), [("skip", [0, 0]), ("shared", [3, -3])])
def test_a_single_key(unseen, row):
    table = make(unseen).table
    assert_array_equal(table.lookup([1, 9]), [[2, 2], row])
    assert_array_equal(table.lookup(9), row)


def test_training_skips_nothing():
    models = [model_of(make(unseen)) for unseen in ("skip", "initial")]
    for model in models:
        assert_array_equal(model(KEYS, training=True)[1], [7, 7])
        model.compile(eb.optimizers.Adam(0.1), "mse")
        model.train_on_batch(KEYS, np.zeros([3, 2]))
    assert contents(models[0].layers[1].table) == contents(models[1].layers[1].table)


def test_a_gradient_admits_the_keys_that_were_skipped():
    """So a model learns even if it is never told that it trains."""
    layer = make("skip")
    with tf.GradientTape() as tape:
        pooled = layer(KEYS, training=False)
    weights = layer.trainable_weights
    eb.optimizers.SGD(1.0).apply(tape.gradient(pooled, weights), weights)
    assert contents(layer.table) == {1: [1.5, 1.5], 2: [-3.5, 2.5], 8: [7, 7], 9: [7, 7]}


def test_a_mask_hides_skipped_steps():
    keys = keras.Input([None], dtype="int64")
    model = keras.Model(keys, keras.layers.GlobalAveragePooling1D()(make("skip", None)(keys)))
    assert_array_equal(model.predict(KEYS[::2], verbose=0), EXPECTED["skip", "mean"][::2])


def test_the_shared_row_learns_from_keys_until_they_are_admitted():
    table, optimizer = make("shared", admit_after=3).table, eb.optimizers.SGD(1.0, 0.5)
    train(table, optimizer, [1, 8, 9])
    assert_array_equal(table.lookup([5]), [[1, -5]])
    train(table, optimizer, [1])  # No key reads it, so momentum leaves it.
    assert_array_equal(table.lookup([5]), [[1, -5]])
    train(table, optimizer, [9, 9])
    assert_array_equal(table.lookup([5, 9]), [[-2, -8], [5, 5]])
    assert table.size() == 3


def test_the_shared_row_freezes_with_its_table():
    layer = make("shared")
    frozen = eb.DynamicEmbedding(combiner="sum", table=layer.table, trainable=False)
    with tf.GradientTape() as tape:
        pooled = frozen(KEYS)
    assert tape.gradient(pooled, layer.trainable_weights) == [None, None]
    layer.table.trainable = False
    assert layer.trainable_weights == []


@pytest.mark.parametrize("way", ["checkpoint", "weights", "table's delta", "server"])
def test_the_shared_row_travels(way, tmp_path):
    model, other = model_of(make("shared")), model_of(make("shared"))
    model.compile(eb.optimizers.Adagrad(0.1), summed)
    if way == "server":
        eb.export(model, tmp_path, updatable=True)
    model.train_on_batch(KEYS, np.zeros(3))
    if way == "checkpoint":
        path = tf.train.Checkpoint(model).write(str(tmp_path / "saved"))
        tf.train.Checkpoint(other).read(path).expect_partial()
    elif way == "weights":
        other.set_weights(model.get_weights())
    elif way == "server":
        server = tf.saved_model.load(tmp_path)
        server.signatures["apply_delta"](delta=tf.constant(eb.export_delta(model)))
        other = server.serve
    else:
        model.layers[1].table.export_delta(tmp_path / "delta.npz")
        other.layers[1].table.apply_delta(tmp_path / "delta.npz")
    assert_allclose(other(np.array([[100]])), [[2.9, -3.1]], atol=0.02)


def test_weights_from_a_table_without_a_shared_row_load(tmp_path):
    model_of(make("initial")).save_weights(tmp_path / "old.weights.h5")
    layer = eb.DynamicEmbedding(2, "sum", initializer=0.5, unseen="shared")
    model_of(layer).load_weights(tmp_path / "old.weights.h5")
    assert_array_equal(layer([[1], [9]]), [[2, 2], [0.5, 0.5]])


def test_only_a_tape_within_a_function_has_it_train():
    layer = make("skip")
    predict = tf.function(lambda: layer(KEYS))
    with tf.GradientTape():
        predict()
    assert_array_equal(predict(), EXPECTED["skip", "mean"])

    @tf.function
    def taped():
        with tf.GradientTape():
            return layer(KEYS)

    assert_array_equal(taped()[1], [7, 7])
