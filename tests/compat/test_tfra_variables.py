"""compat.tfra: variables, their names and files, and lookups."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.compat.reading import read
from tests.support.dynamic_tables import contents, model_of, random_keys, summed

pytestmark = pytest.mark.picks_devices

de, v1 = eb.compat.tfra, tf.compat.v1
FIXTURES = Path(__file__).parents[1] / "fixtures/tfra"
SAVED = {-1: [1, 2], 2: [3, 4], 3: [5, 6], 2**62: [7, 8]}


def test_the_methods(run):
    variable = de.Variable(tf.int32, tf.float64, 1, ["/CPU:0"] * 2, initializer=-1.0)
    run(variable.upsert([1, 2, 3], [[1], [2], [3]]))
    run(variable.remove([3, 9]))
    values, exists = run(variable.lookup([[1, 3]], return_exists=True))
    assert (values.tolist(), exists.tolist()) == ([[[1], [-1]]], [[True, False]])
    assert run(variable.size()) == run(variable.size(0)) + run(variable.size(1)) == 2
    exists = [True, False, True, False]
    run(variable.accum([1, 2, 3, 4], [[10.0]] * 4, [[15.0]] * 4, exists))
    assert read(run, variable) == {1: [6], 2: [2], 4: [15]}
    run(variable.clear())
    assert run(variable.size()) == 0
    assert_array_equal(run(de.Variable(dim=2, name="zeros").lookup([5])), [[0, 0]])


def test_accum_adds_every_change_of_a_repeated_key(run):
    variable = de.Variable()
    run(variable.upsert([1], [[10]]))
    run(variable.accum([[1, 1, 1]], [[[0.0]] * 3], [[[1.0], [2], [50]]], [True, True, False]))
    assert read(run, variable) == {1: [13]}


def test_sizes_in_a_finalized_graph():
    with tf.Graph().as_default():
        variable = de.Variable(devices=["CPU:0"] * 2)
        upsert = variable.upsert(np.arange(20), np.ones([20, 1]))
        with tf.control_dependencies([upsert]):
            afterwards = variable.size()
        with v1.train.MonitoredTrainingSession() as session:
            assert session.run(variable.size()) == 0
            assert session.run(afterwards) == session.run(variable.size()) == 20
            assert sum(session.run([variable.size(0), variable.tables[1].size()])) == 20


def test_scoped_names_and_reuse():
    with tf.Graph().as_default():
        ids = tf.SparseTensor([[0, 0]], tf.constant([1], tf.int64), [1, 1])
        with v1.variable_scope("test", reuse=v1.AUTO_REUSE):
            first = de.get_variable("p1")
            with v1.variable_scope("q"):
                options = {"return_trainable": True}
                trainables = [
                    de.embedding_lookup(first, [1], name="emb", **options)[1],
                    de.embedding_lookup_sparse(first, ids, None, name="sp_emb", **options)[1],
                    de.safe_embedding_lookup_sparse(first, ids, name="safe", **options)[1],
                ]
        with v1.variable_scope("test", reuse=True):
            assert de.get_variable("p1") is first
        with v1.variable_scope("test"), pytest.raises(ValueError, match="test/p1 already exists"):
            de.get_variable("p1")
        assert v1.trainable_variables() == trainables
    assert (first.name, first.tables[0].name) == ("test/p1", "test_p1_mht_1of1")
    assert [trainable.name for trainable in trainables] == [
        "test/q/emb/TrainableWrapper:0",
        "test/q/sp_emb/embedding_lookup/TrainableWrapper:0",
        "test/q/safe/embedding_lookup_sparse/embedding_lookup/TrainableWrapper:0",
    ]
    with v1.variable_scope("test", reuse=v1.AUTO_REUSE):
        assert de.get_variable("p1") is de.get_variable("p1") is not first


def test_gpu_devices_map_to_the_host():
    with pytest.warns(UserWarning, match="GPU:1 stands for its CPU"):
        variable = de.Variable(devices=["/GPU:1", "/CPU:0"])
    assert [table.device[-5:] for table in variable.tables] == ["CPU:0"] * 2


@pytest.mark.parametrize(("rank", "shards", "width"), [(2, 1, 10), (3, 2, 1), (3, 1, 5)])
def test_lookups_equal_those_of_tf_nn(run, rank, shards, width):
    rng = np.random.default_rng(rank)
    keys, rows = random_keys(rng, 13), rng.normal(size=[13, width]).astype(np.float32)
    variable = de.Variable(dim=width, devices=["CPU:0"] * shards)
    run(variable.upsert(keys, rows))
    present = rng.random([6, 3, 4][-rank:]) < 0.6
    present[1] = present[-1] = False
    places, ids = np.argwhere(present), rng.integers(0, 13, present.sum())
    weights = rng.choice(np.float32([-0.25, 0, 1, 2, 3]), len(ids))
    ours, theirs, weights = (
        tf.SparseTensor(places, v, present.shape) for v in (keys[ids], ids, weights)
    )

    pairs = [
        (
            de.embedding_lookup_unique(variable, keys[ids], max_norm=1),
            tf.nn.embedding_lookup(rows, ids, 1.0),
        )
    ]
    for combiner in ("sum", "mean", "sqrtn"):
        for given, default in [(None, 3), (weights, None), (weights, 0)]:
            options = {"combiner": combiner, "max_norm": None if default is None else 1.5}
            key = None if default is None else keys[default]
            pairs += [
                (
                    de.embedding_lookup_sparse(variable, ours, given, **options),
                    tf.nn.embedding_lookup_sparse(rows, theirs, given, **options),
                ),
                (
                    de.safe_embedding_lookup_sparse(
                        variable, ours, given, default_id=key, **options
                    ),
                    tf.nn.safe_embedding_lookup_sparse(
                        [rows], theirs, given, default_id=default, **options
                    ),
                ),
            ]
    for (actual, expected), values in zip(pairs, run(pairs), strict=True):
        assert actual.shape.as_list() == expected.shape.as_list()
        assert_allclose(*values, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("source", ["files", "objects"])
def test_tables_of_the_real_library_are_imported(run, source, tmp_path):
    variable = de.Variable(dim=2, devices=["CPU:0"] * 3, name="model/items")
    load = variable.load_from_file_system if source == "files" else variable.load_from_checkpoint
    run(load(FIXTURES / source))
    assert read(run, variable) == SAVED
    run(variable.save_to_file_system(tmp_path))
    keys, values = de.read_table(tmp_path, "model/items", 2)
    assert dict(zip(keys.tolist(), values.tolist(), strict=True)) == SAVED


def test_training_resumes_from_a_checkpoint_of_the_real_library():
    with tf.Graph().as_default(), v1.Session() as session:
        variable = de.get_variable("model/items", dim=2)
        optimizer = de.DynamicEmbeddingOptimizer(v1.train.MomentumOptimizer(1.0, 0.5))
        step = optimizer.minimize(tf.reduce_sum(de.embedding_lookup(variable, [2])))
        session.run(
            [v1.global_variables_initializer(), variable.load_from_checkpoint(FIXTURES / "names")]
        )
        session.run(step)
        assert read(session.run, variable) == {**SAVED, 2: [3 - 2.5, 4 - 2.5]}


def test_files_that_do_not_fit_are_refused(tmp_path):
    directory = shutil.copytree(FIXTURES / "files", tmp_path / "files")
    with pytest.raises(ValueError, match="no table named items"):
        de.read_table(directory, "items", 2)
    with pytest.raises(ValueError, match="rows of 3 float32"):
        de.read_table(directory, "model/items", 3)
    shard = next(directory.glob("*2of2*-keys"))
    shard.write_bytes(shard.read_bytes()[:-3])
    with pytest.raises(ValueError, match="cut short"):
        de.read_table(directory, "model/items", 2)
    shard.unlink()
    with pytest.raises(ValueError, match="holds 1 shards"):
        de.read_table(directory, "model/items", 2)


def test_the_keras_layer_trains_saves_and_restricts(tmp_path):
    layer = de.keras.layers.Embedding(
        2, initializer=1.0, restrict_policy=de.FrequencyRestrictPolicy
    )
    model = model_of(layer)
    model.compile(de.DynamicEmbeddingOptimizer(keras.optimizers.SGD(1.0)), summed)
    model.fit(np.array([[-5, -5, 6]]), np.zeros([1, 3, 2]), verbose=0)
    assert model.output.shape == (None, None, 2)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False).layers[-1]
    assert contents(loaded.params) == {-5: [-1, -1], 6: [0, 0]}
    loaded.params.restrict(1)
    assert set(contents(loaded.params)) == {-5}


def test_a_keras_model_trains_and_saves_a_variable_that_it_holds(tmp_path):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.params = de.Variable(name="scope/held", restrict_policy=de.FrequencyRestrictPolicy)

        def call(self, keys):
            return de.embedding_lookup(self.params, keys)

    model, fresh = Model(), Model()
    model.compile(eb.optimizers.SGD(1.0), summed)
    model.fit(np.array([4, 4, 5]), np.zeros([3, 1]), verbose=0)
    model.save_weights(tmp_path / "model.weights.h5")
    fresh(np.array([1]))
    fresh.load_weights(tmp_path / "model.weights.h5")
    fresh.params.restrict(1)
    assert contents(fresh.params) == {4: [-2]}


def test_a_module_with_a_variable_is_saved(tmp_path):
    module = tf.Module()
    module.lookup = tf.function(
        lambda keys: de.embedding_lookup(module.words, keys), [tf.TensorSpec(None, tf.string)]
    )
    module.words = de.Variable(tf.string)
    module.words.upsert(["a"], [[3]])
    module.words.save_to_file_system(tmp_path / "files")
    module.words.clear()
    module.words.load_from_file_system(tmp_path / "files")
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert_array_equal(loaded.lookup(["a", "b"]), [[3], [0]])


def test_tf1_savers_and_saved_models(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        variable, keys = de.get_variable("table"), v1.placeholder(tf.int64, [None], "keys")
        rows = tf.identity(de.embedding_lookup(variable, keys), "rows")
        session.run(variable.upsert([1], [[3]]))
        saver = v1.train.Saver([variable])
        path = saver.save(session, str(tmp_path / "listed"))
        session.run(variable.clear())
        saver.restore(session, path)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"keys": keys}, {"rows": rows})
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "model"))
        assert_array_equal(session.run("rows:0", {"keys:0": [1, 2]}), [[3], [0]])


@pytest.mark.parametrize("by_shards", [(True, True), (True, False), (False, True)])
def test_a_saver_takes_shards_in_place_of_their_variable(run, by_shards, tmp_path):
    variable, session = de.Variable(devices=["CPU:0"] * 2), getattr(run, "__self__", None)
    saver, loader = (v1.train.Saver(variable._tables if own else [variable]) for own in by_shards)
    run(variable.upsert(np.arange(20), np.arange(20)[:, None]))
    path = saver.save(session, str(tmp_path / "saved"))
    run(variable.upsert([1, 50], [[-1], [-1]]))
    loader.restore(session, path)
    assert read(run, variable) == {key: [key] for key in range(20)}


@pytest.mark.parametrize("by_objects", [False, True])
def test_one_shard_is_restored_alone(by_objects, tmp_path):
    variable, path = de.Variable(devices=["CPU:0"] * 2), str(tmp_path / "saved")
    variable.upsert(np.arange(20), np.ones([20, 1]))
    size, shard = variable.size(1), variable.tables[1]
    checkpoint, saver = tf.train.Checkpoint(shard=shard), v1.train.Saver([shard])
    checkpoint.write(path) if by_objects else saver.save(None, path)
    variable.clear()
    checkpoint.read(path) if by_objects else saver.restore(None, path)
    assert 0 < size == variable.size() == shard.size() < 20


def test_the_seed_of_a_graph_fixes_first_values():
    def first_values(seed):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(seed)
            return session.run(de.Variable(initializer=tf.random_normal_initializer()).lookup(1))

    assert first_values(1) == first_values(1) != first_values(2)


def test_autograph_leaves_the_package_alone(monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")

    @tf.function
    def use(keys):
        with v1.variable_scope("", reuse=v1.AUTO_REUSE):
            variable = de.get_variable("made_in_a_function")
        variable.upsert(keys, [[1.0]])
        variable.table.upsert([], [])
        return eb.embedding_bag(keys, variable.table) + de.embedding_lookup(variable, keys)

    assert use(tf.constant([5], tf.int64)) == 2
