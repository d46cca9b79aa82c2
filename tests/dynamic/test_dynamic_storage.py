"""Saving dynamic tables, and deltas."""

import copy
import pickle

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, summed, train
from tests.support.problems import DTYPES
from tests.support.processes import run_python

pytestmark = pytest.mark.picks_devices

LIMITS = {"evict": "frequency", "admit_after": 2, "expire_after": 4}


def make_model(shards, dtype="float32"):
    table = make_table(3, "uniform", shards, dtype=dtype, **LIMITS)
    model = model_of(eb.DynamicEmbedding(combiner="mean", table=table, dtype=dtype))
    model.compile(eb.optimizers.Adam(0.1), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def table_of(model):
    return model.layers[-1].table


def take_steps(model, seed):
    for keys in np.random.default_rng(seed).integers(-200, 200, [3, 150]):
        train(table_of(model), model.optimizer, keys)


def by_keras_file(model, fresh, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


def by_weights_file(model, fresh, directory):
    model.save_weights(directory / "model.weights.h5")
    fresh.load_weights(directory / "model.weights.h5")
    return fresh


def by_checkpoint(model, fresh, directory):
    path = tf.train.Checkpoint(model=model).save(directory / "checkpoint")
    tf.train.Checkpoint(model=fresh).restore(path).assert_consumed()
    return fresh


def by_saved_model(model, fresh, directory):
    tf.saved_model.save(model, directory)
    tf.train.Checkpoint(fresh).read(str(directory / "variables/variables")).expect_partial()
    return fresh


def by_weights(model, fresh, directory):
    fresh.set_weights(pickle.loads(pickle.dumps(copy.deepcopy(model.get_weights()))))
    fresh.optimizer.iterations.assign(model.optimizer.iterations)
    return fresh


@pytest.mark.parametrize(("shards", "dtype"), [((1, 3), "float32"), ((7, 2), "bfloat16")])
@pytest.mark.parametrize(
    "reload", [by_keras_file, by_weights_file, by_checkpoint, by_saved_model, by_weights]
)
def test_training_resumes_exactly_under_another_shard_count(reload, shards, dtype, tmp_path):
    model, fresh = (make_model(count, dtype) for count in shards)
    take_steps(model, seed=0)
    table_of(fresh).upsert([999], [[1, 2, 3]])
    loaded = reload(model, fresh, tmp_path)
    assert contents(table_of(loaded)) == contents(table_of(model))
    for each in (model, loaded):  # Slots, the seed, the sketch and both counters all play a part.
        take_steps(each, seed=1)
        table_of(each).shrink(100)
    assert contents(table_of(loaded)) == contents(table_of(model))
    assert table_of(model).size() == 100


def test_resuming_in_a_new_process(tmp_path):
    model = model_of(eb.DynamicEmbedding(2, "sum"))
    table_of(model).upsert([7], [[1, 2]])
    model.compile(eb.optimizers.SGD(0.1, momentum=0.9), "mae")
    model.fit(np.array([[7]]), np.array([[-9, -9]]), sample_weight=np.array([2]), verbose=0)
    model.save(tmp_path / "model.keras")
    script = (
        "import keras, numpy as np, tf_embeddingbag;"
        f"model = keras.saving.load_model({str(tmp_path / 'model.keras')!r});"
        "model.train_on_batch(np.array([[7]]), np.array([[-9, -9]]), np.array([2]));"
        "print(*model(np.array([[7]])).numpy()[0])"
    )
    assert_allclose(np.float32(run_python("-c", script).stdout.split()), [0.71, 1.71], rtol=1e-6)


@pytest.mark.parametrize("shards", [1, 2])
def test_an_exported_model_serves_and_each_load_is_a_table_of_its_own(shards, tmp_path):
    model = make_model(shards)
    take_steps(model, seed=0)
    keys = tf.reshape(tf.range(-300, 300, dtype=tf.int64), [-1, 3])
    expected = model(keys)
    model.export(tmp_path, verbose=False)
    table_of(model).clear()
    first, second = tf.saved_model.load(tmp_path), tf.saved_model.load(tmp_path)
    del first
    assert_array_equal(second.serve(keys), expected)
    assert table_of(model).size() == 0

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:  # As a server loads it.
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path))
        signature = graph.signature_def["serving_default"]
        (given,), (wanted,) = signature.inputs.values(), signature.outputs.values()
        assert_array_equal(session.run(wanted.name, {given.name: keys.numpy()}), expected)


def test_a_shared_table_stays_shared(tmp_path):
    table, keys = make_table(1), keras.Input([2], dtype="int64")
    layers = [eb.DynamicEmbedding(combiner=combiner, table=table) for combiner in ("sum", "mean")]
    model = keras.Model(keys, [layer(keys) for layer in layers])
    table.upsert([1], [[4]])
    loaded = by_keras_file(model, None, tmp_path)
    assert loaded.layers[1].table is loaded.layers[2].table
    assert len(loaded.trainable_variables) == 1
    assert_array_equal(loaded(np.array([[1, 2]])), [[[4]], [[2]]])


def test_saved_devices_that_do_not_exist_are_replaced():
    config = make_table(shards=2).get_config()
    assert len(eb.DynamicTable.from_config(config).storage.shards) == 2
    config["devices"] = ["/job:ps/replica:0/task:0/device:CPU:0"] * 2
    assert len(eb.DynamicTable.from_config(config).storage.shards) == 1


def test_early_stopping_restores_the_table():
    model = model_of(eb.DynamicEmbedding(1, "sum", initializer="zeros"))
    model.compile(eb.optimizers.SGD(1.0), summed)
    stopping = keras.callbacks.EarlyStopping(
        "loss", patience=2, mode="max", restore_best_weights=True
    )
    history = model.fit(
        np.array([[5]]), np.zeros([1, 1]), epochs=9, callbacks=[stopping], verbose=0
    )
    assert len(history.epoch) == 3
    assert contents(table_of(model)) == {5: [-1]}


@pytest.mark.parametrize("mean", [lambda a, b: (a + b) / 2, lambda a, b: np.mean([a, b], axis=0)])
def test_arithmetic_on_weights_is_refused_before_any_is_set(mean):
    keys, first = keras.Input([1], dtype="int64"), eb.EmbeddingBag(2, 1, "ones")
    layer = eb.DynamicEmbedding(1, "sum")
    model = keras.Model(keys, [first(keys), layer(keys)])
    layer.table.upsert([1], [[3]])
    other = [weight * 5 if weight.size else weight for weight in model.get_weights()]
    with pytest.raises(ValueError, match=r"computed with.*export\(\) and upsert"):
        model.set_weights(list(map(mean, model.get_weights(), other)))
    assert_array_equal(model(np.array([[1]])), [[[1]], [[3]]])


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("part", ["part_0", "part_119"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data, _: data[:-9], "cut short"),
        (lambda data, _: data ^ (np.arange(len(data)) == 41).astype(np.uint8), "damaged"),
        (lambda _, other: other, "out of order"),
        (lambda *_: None, "parts are missing"),
    ],
)
def test_a_damaged_file_leaves_the_table_as_it_was(damage, message, part, shards, tmp_path):
    model, path = make_model(shards), tmp_path / "model.weights.h5"
    take_steps(model, seed=0)
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        group = file["layers/dynamic_embedding/table/vars"]
        data = damage(group[part][:], group["part_60"][:])
        del group[part]
        if data is not None:
            group[part] = data
    take_steps(model, seed=1)
    before = contents(table_of(model))
    with pytest.raises(ValueError, match=message):
        model.load_weights(path)
    assert contents(table_of(model)) == before


@pytest.mark.parametrize("other", [{"dim": 3}, {"dtype": "float16"}, {"key_dtype": "string"}])
def test_a_table_of_another_kind_is_refused(other, tmp_path):
    source, table = make_table(**other), make_table(shards=2)
    table.upsert([1], [[1, 2]])
    path = tf.train.Checkpoint(table=source).save(tmp_path / "checkpoint")
    message = "but the table has int64 keys and rows of 2 float32"
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{message}|dtype half"):
        tf.train.Checkpoint(table=table).restore(path).expect_partial()
    with pytest.raises(ValueError, match=message):
        table.apply_delta(source.export_delta())
    assert contents(table) == {1: [1, 2]}


@pytest.mark.parametrize(("shards", "dtype"), list(zip([1, 2, 3, 1], DTYPES, strict=True)))
def test_a_copy_follows_by_deltas(shards, dtype, tmp_path):
    rng, optimizer = np.random.default_rng(0), eb.optimizers.Adam(0.1)
    table = make_table(2, "uniform", shards, dtype=dtype, max_size=60, expire_after=5)
    serving = make_table(2, "uniform", 2, dtype=dtype)
    serving.upsert([-1], [[1, 1]])
    for step in range(12):
        before = contents(table)
        train(table, optimizer, rng.integers(0, 200, 15))
        table.remove(rng.integers(0, 200, 15))
        table.upsert([rng.integers(200)], [[step, 0.5]])
        if step == 6:
            table.clear()
        delta = table.export_delta(tmp_path / "delta")
        serving.apply_delta(tmp_path / "delta" if step % 2 else delta)
        assert contents(serving) == (after := contents(table))
        assert (delta.follows is None) == (step in (0, 6))
        assert set(delta.keys.numpy()) == {key for key in after if after[key] != before.get(key)}
    assert_array_equal(serving.lookup([-1]), table.lookup([-1]))


def test_deltas_that_cannot_be_trusted_are_refused(tmp_path):
    table, serving, path = make_table(1), make_table(1), tmp_path / "delta"
    table.upsert([1], [[1]])
    serving.apply_delta(table.export_delta())
    table.upsert([2], [[2]])
    table.export_delta(path)
    table.upsert([3], [[3]])
    with pytest.raises(ValueError, match="one was missed"):
        serving.apply_delta(table.export_delta())
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="not a whole delta file"):
            serving.apply_delta(path)
    assert contents(serving) == {1: [1]}

    with pytest.raises(FileNotFoundError):
        table.export_delta(tmp_path / "nowhere/delta")
    serving.apply_delta(table.export_delta())
    assert contents(serving) == contents(table)


@pytest.mark.parametrize("saved", ["trainer", "copy"])
@pytest.mark.parametrize("reload", [by_keras_file, by_checkpoint, by_weights])
def test_a_restored_copy_takes_the_next_delta_and_no_other(reload, saved, tmp_path):
    models = {"trainer": make_model(2), "copy": make_model(3)}
    trainer, deltas = table_of(models["trainer"]), []
    for key in (1, 2):
        trainer.upsert([key], [[key] * 3])
        table_of(models["copy"]).apply_delta(delta := trainer.export_delta())
        deltas.append(delta)
    trainer.upsert([9], [[9] * 3])  # Between two deltas.
    restored = table_of(reload(models[saved], make_model(1), tmp_path))
    for key in (3, 4):
        trainer.remove([9])
        trainer.upsert([key], [[key] * 3])
        deltas.append(trainer.export_delta())

    def refuse(table, delta):
        before = contents(table)
        with pytest.raises(ValueError, match="one was missed"):
            table.apply_delta(delta)
        assert contents(table) == before

    refuse(table_of(make_model(1)), deltas[2])
    refuse(restored, deltas[1])
    refuse(restored, deltas[3])
    restored.apply_delta(deltas[2])
    restored.apply_delta(deltas[3])
    refuse(restored, deltas[2])
    assert contents(restored) == contents(trainer)


def test_a_restored_trainer_starts_a_new_chain():
    table = make_table()
    table.export_delta()
    table.set_weights(table.get_weights())
    assert table.export_delta().follows is None


def test_removals_that_nobody_collects_do_not_pile_up():
    table = make_table(1, shards=2, max_size=10)
    table.export_delta()
    table.upsert(np.arange(200_000), np.zeros([200_000, 1]))
    delta = table.export_delta()
    assert (delta.follows, len(delta.keys), len(delta.removed_keys)) == (None, 10, 0)


def test_a_copy_that_was_cleared_needs_a_whole_delta():
    table, serving = make_table(), make_table()
    serving.apply_delta(table.export_delta())
    serving.clear()
    with pytest.raises(ValueError, match="full=True"):
        serving.apply_delta(table.export_delta())


def test_a_legacy_h5_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold the dynamic table"):
        model_of(eb.DynamicEmbedding(2)).save(tmp_path / "model.h5")
