"""A table that grows, against one that had all of its rows from the start."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.layer_kinds import on_servers

OLD, NEW, TARGETS = np.array([[0, 1], [2, 3]]), np.array([[0, 5], [6, 3]]), np.ones([2, 1])


def make(rows, optimizer, initializer=0.5):
    ids = keras.Input([2], dtype="int64")
    layer = eb.EmbeddingBag(rows, 3, keras.initializers.Constant(initializer))
    model = keras.Model(ids, keras.layers.Dense(1, kernel_initializer="ones")(layer(ids)))
    model.compile(optimizer, "mse")
    return model, layer


def train(model, ids):
    model.fit(ids, TARGETS, epochs=2, shuffle=False, verbose=0)


def grown_and_whole(optimizer):
    (grown, layer), (whole, _) = make(4, optimizer()), make(7, optimizer())
    for model in (grown, whole):
        train(model, OLD)
    grown.predict(OLD, verbose=0)
    layer.resize(7)
    return grown, whole


def assert_they_go_on_alike(*models):
    for model in models:
        train(model, NEW)
    assert_allclose(*(model.predict(NEW, verbose=0) for model in models), rtol=1e-6)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: eb.optimizers.AdamW(0.1),
        lambda: eb.optimizers.RowwiseAdagrad(0.1),
        lambda: eb.optimizers.LossScaleOptimizer(eb.optimizers.Ftrl(0.1), 4.0),
        lambda: eb.optimizers.from_keras("nadam"),
        lambda: keras.optimizers.Adagrad(0.1, use_ema=True),
    ],
    ids=["adamw", "rowwise", "scaled ftrl", "generic", "stock with an average"],
)
def test_old_rows_carry_on_and_new_ones_start_fresh(optimizer):
    assert_they_go_on_alike(*grown_and_whole(optimizer))


def test_the_last_shard_grows(tmp_path):
    with on_servers(2):
        grown, layer = make(4, eb.optimizers.Adam(0.1))
    train(grown, OLD)
    tf.train.Checkpoint(grown).write(str(tmp_path / "before"))
    layer.resize(7)
    assert [shard.shape[0] for shard in layer.embeddings] == [2, 5]
    whole, _ = make(7, eb.optimizers.Adam(0.1))
    tf.train.Checkpoint(whole).read(tf.train.Checkpoint(grown).write(str(tmp_path / "after")))
    assert_they_go_on_alike(grown, whole)


@pytest.mark.picks_devices
def test_under_a_strategy(mirrored):
    with mirrored.scope():
        (grown, layer), (whole, _) = (make(rows, eb.optimizers.Adam(0.1)) for rows in (4, 7))
    for model in (grown, whole):
        train(model, OLD)
    layer.resize(7)
    assert_they_go_on_alike(grown, whole)


def test_it_saves_exports_and_starts_a_new_chain_of_deltas(tmp_path):
    model, layer = make(4, eb.optimizers.Adam(0.1))
    train(model, OLD)
    eb.export_delta(model)
    layer.resize(7)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_they_go_on_alike(model, loaded)
    copy = keras.models.clone_model(model)
    eb.apply_delta(copy, eb.export_delta(model))
    eb.export(model, tmp_path / "export")
    server = tf.saved_model.load(tmp_path / "export")
    for answer in (copy(NEW), server.serve(NEW)):
        assert_allclose(answer, model(NEW), rtol=1e-6)


def test_new_rows_are_drawn_and_differ_from_the_first_ones():
    layer = eb.EmbeddingBag(4, 3)
    first = layer(np.arange(4)[:, None]).numpy()
    layer.resize(8)
    rows = layer(np.arange(8)[:, None]).numpy()
    assert_array_equal(rows[:4], first)
    assert len(np.unique(rows)) == 24


def test_an_initializer_that_holds_the_table_gives_way():
    _, layer = make(2, "sgd", np.ones([2, 3]))
    layer.resize(3)
    assert_array_equal(np.abs(layer.embeddings.numpy()) > 0.05, [[1] * 3, [1] * 3, [0] * 3])
    assert eb.EmbeddingBag.from_config(layer.get_config())([[2]]).shape == (1, 3)


def test_a_function_that_was_traced_before_cannot_read_the_old_table():
    layer = eb.EmbeddingBag(4, 3, weights=np.ones([4, 3]))
    (old := tf.function(lambda: layer(OLD)))()
    layer.resize(5)
    with pytest.raises((AssertionError, tf.errors.InvalidArgumentError)):
        old()


def test_what_is_refused():
    layer = eb.EmbeddingBag(4, 3, weights=np.ones([4, 3]))
    with pytest.raises(ValueError, match="only grows"):
        layer.resize(3)
    layer.quantize("int8")
    with pytest.raises(ValueError, match="before calling quantize"):
        layer.resize(5)


def test_an_initializer_that_cannot_draw_more_is_refused():
    layer = eb.EmbeddingBag(2, 3, lambda shape, dtype=None: np.ones([2, 3], np.float32))
    with pytest.raises(ValueError, match="embeddings_initializer gives"):
        layer.resize(4)
    assert layer.input_dim == 2


def test_within_a_callback():
    model, layer = make(4, eb.optimizers.Adam(0.1))
    growing = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: layer.resize(5 + epoch))
    model.fit(OLD, TARGETS, epochs=2, callbacks=[growing], shuffle=False, verbose=0)
    whole, _ = make(7, eb.optimizers.Adam(0.1))
    train(whole, OLD)
    layer.resize(7)
    assert_they_go_on_alike(model, whole)
