"""Deltas, in a server that has only stock ops."""

import concurrent.futures
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from examples.streaming import Server
from tests.support.dynamic_tables import model_of
from tests.support.serving import EVERY_ID, make_ranker, rows_in, train

pytestmark = pytest.mark.picks_devices
Invalid = tf.errors.InvalidArgumentError


def load(path):
    """Returns the functions that serve and that update."""
    loaded = tf.saved_model.load(path)
    return (
        lambda ids: loaded.serve(ids).numpy(),
        lambda delta: loaded.signatures["apply_delta"](tf.constant(delta)),
    )


def test_a_hundred_deltas_with_a_restart_of_each_side(tmp_path):
    rng, trainer, deltas = np.random.default_rng(0), make_ranker(), []
    eb.export(trainer, tmp_path / "export", updatable=True)

    def publish(server, count):
        for _ in range(count):
            train(trainer, rng)
            deltas.append(eb.export_delta(trainer))
            server.ask("apply_delta", delta=deltas[-1])
        found = server.ask("serving_default", ids=EVERY_ID)["output_0"]
        assert_allclose(found, trainer.predict(EVERY_ID, verbose=0), atol=1e-5)

    with Server(tmp_path / "export") as server:
        publish(server, 30)
        train(trainer, rng)
        trainer.save(tmp_path / "trainer.keras")
        publish(server, 10)
        trainer = keras.saving.load_model(tmp_path / "trainer.keras")
        for delta in deltas[30:]:
            eb.apply_delta(trainer, delta)
        publish(server, 30)
    with Server(tmp_path / "export") as server:
        for delta in deltas:
            server.ask("apply_delta", delta=delta)
        publish(server, 30)
    assert len(deltas) == 100
    assert not any(None in rows_in(deltas[first], trainer) for first in (0, 40, 70))


@pytest.mark.parametrize("portable", [True, False])
def test_a_damaged_or_out_of_order_delta_changes_nothing(portable, tmp_path):
    rng, trainer = np.random.default_rng(0), make_ranker()
    deltas = [eb.export_delta(trainer)]
    eb.export(trainer, tmp_path, portable=portable, updatable=True)
    serve, update = load(tmp_path)
    for _ in range(3):
        train(trainer, rng)
        deltas.append(eb.export_delta(trainer))
    update(deltas[1])
    before, due = serve(EVERY_ID), deltas[2]
    refusals = [(each, "does not follow") for each in (deltas[0], deltas[1], deltas[3])]
    refusals += [(due[:n], "damaged|not a delta") for n in (0, 9, 48, 100, len(due) - 1)]
    refusals += [(due + b"\0", "damaged"), (eb.export_delta(keras_model()), "weights differ")]
    for at in range(0, len(due), 7):
        flipped = due[:at] + bytes([due[at] ^ 64]) + due[at + 1 :]
        refusals.append((flipped, "damaged|not a delta|later"))
    for delta, message in refusals:
        with pytest.raises(Invalid, match=message):
            update(delta)
    assert_array_equal(serve(EVERY_ID), before)

    other = make_ranker()  # With another seed, and none of the keys.
    for model, delta in [(None, due), (trainer, deltas[3]), (other, eb.export_delta(other))]:
        update(delta)
        if model:
            assert_allclose(serve(EVERY_ID), model(EVERY_ID), atol=1e-5)


def test_a_trainer_that_went_back_to_before_the_export_is_refused(tmp_path):
    rng, trainer = np.random.default_rng(0), make_ranker()
    train(trainer, rng)
    eb.export_delta(trainer)
    trainer.save(tmp_path / "trainer.keras")
    train(trainer, rng)
    eb.export(trainer, tmp_path / "export", updatable=True)
    serve, update = load(tmp_path / "export")
    train(restarted := keras.saving.load_model(tmp_path / "trainer.keras"), rng)
    with pytest.raises(Invalid, match="trainer has lost"):
        update(eb.export_delta(restarted))
    for _ in range(2):
        train(trainer, rng)
        update(eb.export_delta(trainer))
    assert_allclose(serve(EVERY_ID), trainer(EVERY_ID), atol=1e-5)


def keras_model():
    return keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])


def test_requests_see_each_row_whole(tmp_path):
    width, ids = 4096, np.arange(8)[:, None]
    fixed, dynamic = eb.EmbeddingBag(8, width, "zeros"), eb.DynamicEmbedding(width, "sum")
    dynamic.table.upsert(ids[:, 0], np.zeros([8, width]))
    given = keras.Input([1], dtype="int64")
    model = keras.Model(given, keras.ops.stack([fixed(given), dynamic(given)]))
    eb.export(model, tmp_path, updatable=True)
    (serve, update), deltas = load(tmp_path), []
    for value in range(1, 60):
        fixed.embeddings.assign(np.full([8, width], value))
        dynamic.table.upsert(ids[:, 0], np.full([8, width], value))
        deltas.append(eb.export_delta(model, full=value % 10 == 0))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        updating = pool.submit(functools.partial(list, map(update, deltas)))
        while not updating.done():
            assert not np.ptp(serve(ids), axis=-1).any()
    assert len(updating.result()) == serve(ids).min() == 59


@pytest.mark.parametrize("kind", ["bfloat16", "float64", "int4"])
def test_tables_of_other_types(kind, tmp_path):
    dtype = "float32" if kind == "int4" else kind
    fixed, dynamic = eb.EmbeddingBag(4, 2, dtype=dtype), eb.DynamicEmbedding(2, "sum", dtype=dtype)
    given = keras.Input([1], dtype="int64")
    model = keras.Model(given, keras.ops.stack([fixed(given), dynamic(given)]))
    if kind == "int4":
        fixed.quantize(kind)
    eb.export(model, tmp_path, updatable=True)
    (serve, update), ids = load(tmp_path), np.arange(4)[:, None]
    fixed.embeddings.assign(fixed.embeddings.numpy()[::-1])
    dynamic.table.upsert([0, 1], [[1, 2], [3, 4]])
    update(eb.export_delta(model))
    assert_allclose(np.float64(serve(ids)), np.float64(model(ids)), atol=1e-7)


def test_a_weight_that_became_a_constant_cannot_change(tmp_path):
    scaling = keras.layers.Normalization()
    model = keras.Sequential([keras.Input([1], dtype="int64"), eb.EmbeddingBag(4, 2), scaling])
    eb.export(model, tmp_path, updatable=True)
    _, update = load(tmp_path)
    update(eb.export_delta(model, full=True))
    scaling.adapt(np.float32([[1, 2], [3, 5]]))
    with pytest.raises(Invalid, match="a constant in this export"):
        update(eb.export_delta(model))


def test_only_an_updatable_export_can_be_changed(tmp_path):
    eb.export(model_of(eb.EmbeddingBag(4, 2)), tmp_path)
    assert list(tf.saved_model.load(tmp_path).signatures) == ["serving_default"]
    with pytest.raises(TypeError, match="Keras model or layer"):
        eb.export(tf.abs, tmp_path, [tf.TensorSpec([1])], updatable=True)
