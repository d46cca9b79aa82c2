"""What goes in comes out: each layer, in each kind of model, through each way of storing it."""

import contextlib
import functools
import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.support.layer_kinds import DYNAMIC, IDS, KINDS, ROWS, on_servers, rows_of, serializable
from tests.support.round_trips import MODELS, PREDICTING, RESUMING, inputs_of

pytestmark = pytest.mark.filterwarnings("error:.*(Skipping|cannot be built):UserWarning")


def step(model):
    with tf.GradientTape() as tape:
        outputs = tf.nest.flatten(model(inputs_of(model), training=True))
        loss = sum(tf.reduce_sum(tf.square(output - 1)) for output in outputs)
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def build(style, name, rows):
    keras.utils.set_random_seed(int(rows[0, 0] * 4))
    model = MODELS[style](name, rows)
    model(inputs_of(model))
    model.compile(eb.optimizers.Adam(0.1), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def trained(style, name):
    model = build(style, name, ROWS)
    step(model)
    return model


def answers(model, inputs):
    return np.concatenate(tf.nest.flatten(model(inputs)))


@functools.cache
def expected(style, name):
    """Now, and after one more step."""
    model = trained(style, name)
    before = answers(model, inputs_of(model))
    step(model)
    return before, answers(model, inputs_of(model))


# For a way, the kinds of layer that refuse it, and what they say.
REFUSALS = {
    "legacy_h5_file": ({*DYNAMIC, "sharded"}, "cannot hold the .* table.*Save to .keras"),
    "state_tree": ({"sharded"}, "variable path is found twice"),
}


def cases():
    """Exports take seconds, so there only three kinds are tried in all five kinds of model."""
    for name, style, way in itertools.product(KINDS, MODELS, RESUMING | PREDICTING):
        is_export = re.search("export|archive|saved_model", way)
        if not is_export or name in ("stock", "bag", "dynamic") or style in ("inputless", "nested"):
            yield name, style, way


@pytest.mark.parametrize(("name", "style", "way"), list(cases()))
def test_it_predicts_and_resumes_as_it_did(name, style, way, tmp_path):
    model, (before, after) = trained(style, name), expected(style, name)
    assert np.abs(after - before).max() > 0.01
    arguments = (model, lambda: build(style, name, 3 * ROWS), tmp_path)
    kinds, message = REFUSALS.get(way, ((), None))
    if name in kinds:
        with pytest.raises(ValueError, match=message):
            (RESUMING | PREDICTING)[way](*arguments)
        assert list(tmp_path.iterdir()) == []
        return
    # A list of weights has an array for each shard. Files are loaded without servers.
    is_list = name == "sharded" and way in ("cloning", "json_and_weights")
    with on_servers(2) if is_list else contextlib.nullcontext():
        other = (RESUMING | PREDICTING)[way](*arguments)
    assert_allclose(answers(other, inputs_of(model)), before, rtol=1e-5, atol=1e-6)
    if way in RESUMING:
        step(other)
        assert_allclose(answers(other, inputs_of(model)), after, rtol=1e-5, atol=1e-6)


def test_clones_keep_their_tables_shared():
    ids, bag, table = keras.Input([3], dtype="int64"), eb.EmbeddingBag(5, 2), eb.DynamicTable(2)
    users = [eb.DynamicEmbedding(combiner="sum", table=table) for _ in range(2)]
    many = eb.MultiEmbeddingBag({"bag": bag, "keyed": users[0]}, {"a": "bag", "b": "keyed"}, True)
    model = keras.Model(ids, [many({"a": ids, "b": ids}), bag(ids), users[1](ids), table(ids)])
    clones = [
        keras.models.clone_model(model),
        keras.Model.from_config(model.get_config()),
        keras.models.model_from_json(model.to_json()),
    ]
    assert [len(each.weights) for each in (model, *clones)] == [2] * 4
    assert len({id(weight) for each in (model, *clones) for weight in each.weights}) == 8


@pytest.mark.parametrize("by_config", [False, True], ids=["cloned", "by config"])
@pytest.mark.parametrize("kind", [keras.Model, keras.Sequential])
def test_so_do_those_of_a_chain_of_lookups(kind, by_config):
    table = eb.DynamicTable(2)
    first, second = (eb.DynamicEmbedding(table=table) for _ in range(2))
    model = keras.Sequential(
        [keras.Input([3], dtype="int64"), first, keras.layers.Discretization([0.0]), second]
    )
    if kind is keras.Model:
        model = keras.Model(model.inputs, model.outputs)
    clone = kind.from_config(model.get_config()) if by_config else keras.models.clone_model(model)
    assert len(clone.weights) == 1
    assert clone.weights[0] is not table.anchor


@pytest.mark.parametrize("name", ["bag", "dynamic", "many"])
def test_a_checkpoint_holds_a_frozen_table_in_a_container(name, tmp_path):
    source, target = (MODELS["nested"](name, rows) for rows in (ROWS, 3 * ROWS))
    for model in (source, target):
        model(inputs_of(model))
        model.trainable = False
    path = tf.train.Checkpoint(source).write(tmp_path / "checkpoint")
    tf.train.Checkpoint(target).read(path).assert_consumed()
    assert_allclose(rows_of(target.held()[0]), ROWS)


def test_an_asynchronous_checkpoint_holds_the_table_as_it_was(tmp_path):
    storage = (table := eb.DynamicTable(1)).storage
    saver = tf.train.Checkpoint(storage=storage)
    for value in (1, 2):
        table.upsert([7], [[value]])
        saver.write(str(tmp_path / "checkpoint"), tf.train.CheckpointOptions(enable_async=True))
        table.clear()
        saver.sync()
        saver.read(str(tmp_path / "checkpoint"))
        assert table.lookup([7]) == value


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.skipif("litert" not in keras.Model.export.__doc__, reason="Keras is too old.")
@pytest.mark.parametrize("name", ["bag", "dynamic"])
def test_the_litert_export_of_keras(name, tmp_path):
    model = trained("sequential", name)
    model.export(tmp_path / "model.tflite", format="litert", verbose=False)
    run = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    (answer,) = run(**dict.fromkeys(run.get_input_details(), IDS)).values()
    assert_allclose(answer, model(IDS), atol=1e-6)


@serializable
class Twins(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        base = MODELS["sequential"]("dynamic", ROWS)
        self.towers = [keras.models.clone_model(base) for _ in range(3)]
        self.towers += [keras.Sequential.from_config(base.get_config()) for _ in range(2)]
        for tower in self.towers[3:]:
            tower.build((None, 3))

    def call(self, ids):
        return [tower(ids) for tower in self.towers]


def test_the_clones_that_a_model_makes_stay_apart(tmp_path):
    (model := Twins())(IDS)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(IDS), model(IDS))
    (copy := Twins.from_config(model.get_config()))(IDS)
    assert len(copy.weights) == len(loaded.weights) == len(model.weights) == 15
