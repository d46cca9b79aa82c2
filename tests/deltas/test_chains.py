"""Deltas of whole models, from one Python model to another."""

import gc
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, model_of
from tests.support.problems import T
from tests.support.serving import EVERY_ID, make_ranker, rows_in, train
from tf_embeddingbag._deltas import logs
from tf_embeddingbag._framework import distribute
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.picks_devices
FIXTURES = Path(__file__).parents[1] / "fixtures/0.2/model_deltas"


def assert_alike(copy, trainer):
    assert_array_equal(copy(EVERY_ID), trainer(EVERY_ID))


def address(layer):
    return np.asarray(layer.embeddings.value.read_value_no_copy()).ctypes.data


def fit(model, optimizer, **compiling):
    model.compile(optimizer, "mse", **compiling)
    model.train_on_batch(np.array([[1, 3], [3, -1]]), np.zeros([2, 2]))


def eagerly(model, optimizer):
    with tf.GradientTape() as tape:
        pooled = model(np.array([[1, 3]]))
    optimizer.apply(tape.gradient(pooled, model.trainable_variables), model.trainable_variables)


WRITERS = {
    "fused": lambda model: fit(model, eb.optimizers.Adam()),
    "clipped": lambda model: fit(model, eb.optimizers.SGD(global_clipnorm=1)),
    "eager": lambda model: eagerly(model, eb.optimizers.SGD()),
    "xla": lambda model: fit(model, eb.optimizers.Adam(), jit_compile=True),
    "portable": eb.portable()(lambda model: fit(model, eb.optimizers.Adam())),
    "keras": lambda model: fit(model, keras.optimizers.SGD()),
    "scatter": lambda model: model.weights[0].value.scatter_nd_add([[1], [3]], T[:2]),
    "assign_add": lambda model: model.weights[0].value.assign_add(T * [[0], [1], [0], [1]]),
    "set_weights": lambda model: model.set_weights([model.get_weights()[0] * [[1], [2], [1], [2]]]),
}


@pytest.mark.parametrize("is_on_host", [True, False])
def test_a_delta_has_the_rows_that_any_writer_changed(is_on_host, monkeypatch):
    monkeypatch.setattr(logs, "is_on_host", lambda _: is_on_host)
    trainer, copy = (model_of(eb.EmbeddingBag(4, 2, padding_index=-1)) for _ in range(2))
    tf.gather(trainer.weights[0].value, 0)  # After which TensorFlow scatters in place.
    eb.apply_delta(copy, eb.export_delta(trainer))
    for name, write in WRITERS.items():
        write(trainer)
        eb.apply_delta(copy, delta := eb.export_delta(trainer))
        assert rows_in(delta, trainer) == [[1, 3]], name
        assert_array_equal(copy.get_weights(), trainer.get_weights())
    eb.apply_delta(copy, delta := eb.export_delta(trainer))
    assert rows_in(delta, trainer) == [[]]


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="It is for the CPU.")
def test_our_updates_and_deltas_copy_no_table_and_spare_an_earlier_read():
    layers = [eb.EmbeddingBag(4, 2, padding_index=-1) for _ in range(2)]
    trainer, copy = map(model_of, layers)
    eb.apply_delta(copy, eb.export_delta(trainer))
    before = list(map(address, layers))
    for name in ("fused", "clipped", "eager"):
        WRITERS[name](trainer)
        eb.apply_delta(copy, eb.export_delta(trainer))
    assert list(map(address, layers)) == before

    read, values = tf.convert_to_tensor(layers[0].embeddings), trainer.get_weights()[0]
    WRITERS["fused"](trainer)
    assert_array_equal(read, values)
    assert rows_in(eb.export_delta(trainer), trainer) == [[1, 3]]


def test_nothing_keeps_track_before_the_first_delta_or_after_the_model():
    layer = eb.EmbeddingBag(4, 2, padding_index=-1)

    def is_logged():
        return not ops.resource_take_changed_rows(layer.embeddings.value.handle, stop=True).is_full

    WRITERS["fused"](model_of(layer))
    assert not is_logged()
    eb.export_delta(model_of(layer))
    gc.collect()
    assert not is_logged()


def test_models_that_share_tables_and_a_table_s_own_deltas():
    rng, trainer, table_copy = np.random.default_rng(0), make_ranker(), eb.DynamicTable(2)
    twin, table = (
        keras.Model(trainer.input, trainer.output),
        trainer.layers[1].tables["dynamic"].table,
    )
    pairs = [(trainer, make_ranker()), (twin, make_ranker())]
    for turn in rng.integers(3, size=20):
        train(trainer, rng)
        if turn == 2:
            table_copy.apply_delta(table.export_delta())
            assert contents(table_copy) == contents(table)
        else:
            eb.apply_delta(pairs[turn][1], eb.export_delta(pairs[turn][0]))
            assert_alike(*pairs[turn])


def test_what_a_copy_refuses(tmp_path):
    rng, trainer, copy, deltas = np.random.default_rng(0), make_ranker(), make_ranker(), []
    for i in range(4):
        train(trainer, rng)
        deltas.append(eb.export_delta(trainer, tmp_path / f"{i}.delta"))
    with pytest.raises(ValueError, match="does not follow"):
        eb.apply_delta(copy, deltas[1])
    for i in range(2):
        eb.apply_delta(copy, tmp_path / f"{i}.delta")
    before = copy(EVERY_ID)
    for delta, message in [
        *((deltas[i], "does not follow") for i in (0, 1, 3)),
        *((deltas[2][:n], "damaged|not a delta") for n in (0, 20, 200, -1)),
        (deltas[2][:-1] + b"?", "damaged"),
        (deltas[2][:4] + b"\2" + deltas[2][5:], "a later tf_embeddingbag"),
        (eb.export_delta(model_of(eb.EmbeddingBag(4, 2))), "weights differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            eb.apply_delta(copy, delta)
    assert_array_equal(copy(EVERY_ID), before)

    copy.set_weights(make_ranker().get_weights())
    with pytest.raises(ValueError, match="has changed since"):
        eb.apply_delta(copy, deltas[2])
    eb.apply_delta(copy, eb.export_delta(trainer, full=True))
    assert_alike(copy, trainer)


def test_what_is_refused_as_a_model():
    (holder := keras.layers.Layer()).table = tf.Variable(T)
    unbuilt = eb.EmbeddingBag(4, 2)
    for model, message in [
        (unbuilt, "no weights"),
        (tf.abs, "Keras model"),
        (holder, "add_weight"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            eb.export_delta(model)


def test_a_delta_that_could_not_be_written_is_made_up_for(tmp_path):
    trainer, copy = make_ranker(), make_ranker()
    eb.apply_delta(copy, eb.export_delta(trainer))
    train(trainer, np.random.default_rng(0))
    with pytest.raises(FileNotFoundError):
        eb.export_delta(trainer, tmp_path / "missing/1.delta")
    eb.apply_delta(copy, eb.export_delta(trainer))
    assert_alike(copy, trainer)


def restarted(model, way, directory):
    if way == "keras":
        model.save(directory / "model.keras")
        return keras.saving.load_model(directory / "model.keras")
    new = make_ranker()
    if way == "checkpoint":
        path = tf.train.Checkpoint(model=model).save(directory / "checkpoint")
        tf.train.Checkpoint(model=new).restore(path).expect_partial()
    else:
        model.save_weights(directory / "model.weights.h5")
        new.optimizer.build(new.trainable_variables)
        new.load_weights(directory / "model.weights.h5")
    return new


@pytest.mark.parametrize("way", ["keras", "weights", "checkpoint"])
def test_the_chain_survives_a_restart_of_each_side(way, tmp_path):
    rng, trainer, copy = np.random.default_rng(0), make_ranker(), make_ranker()
    copy.optimizer.build(copy.trainable_variables)
    eb.apply_delta(copy, eb.export_delta(trainer))
    train(trainer, rng)  # These rows are in no delta yet.
    trainer, copy = (restarted(each, way, tmp_path) for each in (trainer, copy))
    train(trainer, rng)
    eb.apply_delta(copy, delta := eb.export_delta(trainer))
    assert_alike(copy, trainer)
    assert max(map(len, rows_in(delta, trainer))) <= 12


def test_so_do_those_of_a_tower_and_of_a_shared_layer(tmp_path):
    def make():
        ids, layer = keras.Input([2], dtype="int64"), eb.EmbeddingBag(4, 2)
        tower = keras.Sequential([keras.Input([2], dtype="int64"), layer, keras.layers.Dense(2)])
        return keras.Model(ids, tower(ids) * layer(ids)), tower, layer

    (old, *old_parts), (new, *new_parts) = make(), make()
    for part in old_parts:
        eb.export_delta(part)
    old.save_weights(tmp_path / "model.weights.h5")
    new.load_weights(tmp_path / "model.weights.h5")
    for part in new_parts:
        assert rows_in(eb.export_delta(part), part) == [[]] * len(part.weights)


def test_a_trainer_that_loads_older_weights_keeps_its_place(tmp_path):
    rng, trainer, copy = np.random.default_rng(0), make_ranker(), make_ranker()
    train(trainer, rng)
    eb.apply_delta(copy, eb.export_delta(trainer))
    trainer.save_weights(tmp_path / "best.weights.h5")
    train(trainer, rng)
    eb.apply_delta(copy, eb.export_delta(trainer))
    trainer.load_weights(tmp_path / "best.weights.h5")
    eb.apply_delta(copy, eb.export_delta(trainer))
    assert_alike(copy, trainer)


def test_a_weight_that_was_not_restored_is_sent_whole(tmp_path):
    class Model(keras.Model):
        def __init__(self, name):
            super().__init__()
            self.first = eb.EmbeddingBag(4, 2, weights=np.random.rand(4, 2))
            setattr(self, name, eb.EmbeddingBag(4, 2, weights=np.random.rand(4, 2)))

    eb.export_delta(old := Model("second"))
    path = tf.train.Checkpoint(old).write(tmp_path / "checkpoint")
    tf.train.Checkpoint(new := Model("renamed")).read(path).expect_partial()
    assert rows_in(eb.export_delta(new), new) == [[], None]


def test_shards_and_the_order_of_tables_do_not_count(monkeypatch, tmp_path):
    def make(order):
        tables = {name: eb.EmbeddingBag(5, 2) for name in order}
        ids = keras.Input([2], dtype="int64")
        layer = eb.MultiEmbeddingBag(tables, {"x": "a", "y": "b"}, concatenate=True)
        return keras.Model(ids, layer({"x": ids, "y": ids}))

    whole, ids = make("ab"), np.array([[0, 4], [2, 3]])
    monkeypatch.setattr(distribute, "parameter_servers", lambda: ["CPU:0"] * 2)
    sharded = make("ba")
    assert len(sharded.weights) == 4
    eb.apply_delta(sharded, eb.export_delta(whole))
    eb.export(sharded, tmp_path, updatable=True)
    loaded = tf.saved_model.load(tmp_path)
    for trainer, copy in [(whole, sharded), (sharded, whole)]:
        trainer.compile(eb.optimizers.SGD(0.1), "mse")
        trainer.train_on_batch(ids[:1], np.ones([1, 4]))
        eb.apply_delta(copy, delta := eb.export_delta(trainer))
        loaded.signatures["apply_delta"](tf.constant(delta))
        assert rows_in(delta, trainer) == [[0, 4]] * 2
        assert_allclose([copy(ids), loaded.serve(ids)], [trainer(ids)] * 2, atol=1e-6)


def test_mirrored_replicas(mirrored):
    with mirrored.scope():
        trainer, copy = (model_of(eb.EmbeddingBag(4, 2, padding_index=-1)) for _ in range(2))
        eb.apply_delta(copy, eb.export_delta(trainer))
        trainer.compile(eb.optimizers.SGD(), "mse")
    trainer.fit(np.array([[1, 3], [3, -1]]), np.zeros([2, 2]), verbose=0)
    eb.apply_delta(copy, delta := eb.export_delta(trainer))
    assert rows_in(delta, trainer) == [[1, 3]]
    assert_array_equal(copy.weights[0].value.values, trainer.get_weights() * 2)


def test_scalars_and_what_a_layer_derives_from_its_weights():
    trainer, copy = (
        keras.Sequential([keras.Input([2]), keras.layers.Normalization(axis=None)])
        for _ in range(2)
    )
    eb.apply_delta(copy, eb.export_delta(trainer))
    copy.predict(T, verbose=0)
    trainer.layers[0].adapt(T)
    eb.apply_delta(copy, eb.export_delta(trainer))
    assert_array_equal(copy.predict(T, verbose=0), trainer.predict(T, verbose=0))


def test_the_stored_formats():
    """A trainer was saved between two deltas, of which the second brought it to these answers."""
    model = make_ranker()
    model.optimizer.build(model.trainable_variables)
    model.load_weights(FIXTURES / "trainer.weights.h5")
    eb.apply_delta(model, FIXTURES / "next.delta")
    assert_allclose(model(EVERY_ID), np.load(FIXTURES / "answers.npy"), atol=1e-6)
