"""A table takes memory exactly as long as something can reach it."""

import copy
import functools
import gc
import pickle
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.stored.test_stored_models import DYNAMIC
from tests.support.dynamic_tables import contents, make_table, model_of
from tests.support.processes import peak_growth, resident_bytes, run_python
from tf_embeddingbag._framework.library import ops, release_free_memory

ROWS, DIM = 250_000, 64
TABLE_BYTES = ROWS * DIM * 4
MODEL_BYTES = 8 << 20  # What loading takes whatever the table holds.
KEY = tf.constant([[7]], tf.int64)


def fill(table, rows=ROWS):
    for keys in np.array_split(np.arange(rows), 25):
        table.upsert(keys, tf.broadcast_to(np.float32(keys)[:, None], [len(keys), table.dim]))
    return table


def big_model():
    return model_of(eb.DynamicEmbedding(combiner="sum", table=fill(make_table(DIM))))


def tables_in_memory():
    """In units of a table."""
    for _ in range(2):  # What the first collection finalizes, the second frees.
        gc.collect()
    release_free_memory()
    return resident_bytes() / TABLE_BYTES


def through_function(table):
    reference = weakref.ref(table)
    return tf.function(lambda: reference().size()).get_concrete_function()


def through_variable(table):
    bare = table.anchor.value
    return lambda: tf.train.TrackableView.children(bare)["storage"].size()


def through_handle(table):
    return functools.partial(ops.dynamic_table_size, *table.storage.handles)


@pytest.mark.parametrize("hold", [through_function, through_variable, through_handle])
def test_whatever_reaches_a_table_keeps_it(hold):
    table = fill(make_table(DIM))
    held = hold(table)
    del table
    before = tables_in_memory()
    assert held() == ROWS
    del held
    assert before - tables_in_memory() > 0.9


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_the_weights_is_a_table_of_its_own(duplicate):
    model = model_of(eb.DynamicEmbedding(combiner="sum", table=make_table(shards=2)))
    table = model.layers[-1].table
    table.upsert([1], [[1, 2]])
    weights = duplicate(model.weights)
    table.upsert([1], [[3, 4]])
    assert contents(table) == {1: [3, 4]}
    model.set_weights(weights)
    del weights
    gc.collect()
    assert contents(table) == {1: [1, 2]}


def test_a_loaded_table_lives_as_long_as_its_model_and_saves_again(tmp_path):
    big_model().export(tmp_path / "first", verbose=False)
    tf.saved_model.load(tmp_path / "first")
    before = tables_in_memory()
    loaded = tf.saved_model.load(tmp_path / "first")
    tf.saved_model.save(loaded, tmp_path / "second", loaded.signatures)
    assert tables_in_memory() - before > 0.9
    again = tf.saved_model.load(tmp_path / "second")
    assert loaded.serve(KEY)[0, 0] == again.serve(KEY)[0, 0] == 7
    del loaded, again
    assert tables_in_memory() - before < 0.5

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "second"))
        signature = graph.signature_def["serving_default"]
        (given,), (wanted,) = signature.inputs.values(), signature.outputs.values()
        assert session.run(wanted.name, {given.name: [[7]]})[0, 0] == 7


def test_a_saved_model_of_0_1_saves_again(tmp_path):
    loaded = tf.saved_model.load(DYNAMIC / "saved_model")
    tf.saved_model.save(loaded, tmp_path)
    gc.collect()
    for each in (loaded, tf.saved_model.load(tmp_path)):
        assert_allclose(each.serve([[7]]), [[[0.9, 1.9]]] * 2, rtol=1e-6)


def test_exports_of_a_traced_call_leave_nothing_behind(tmp_path):
    class Traced(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = fill(make_table(DIM))

        @tf.function
        def call(self, keys):
            return eb.embedding_bag(keys, self.table)

    model = Traced()
    model(KEY)
    eb.export(model, tmp_path, [tf.TensorSpec([None, 1], tf.int64)])
    before, traces = tables_in_memory(), len(model.call._list_all_concrete_functions())
    for _ in range(2):
        eb.export(model, tmp_path, [tf.TensorSpec([None, 1], tf.int64)])
    assert tables_in_memory() - before < 0.5
    assert len(model.call._list_all_concrete_functions()) == traces


def copies_to_load(directory):
    """Beside the table itself. In a new process, whose heap has no free memory to hide in."""
    model = big_model()
    table, checkpoint = model.layers[-1].table, tf.train.Checkpoint(model)
    model.save(f"{directory}/model.keras")
    model.save_weights(f"{directory}/model.weights.h5")
    checkpoint.write(f"{directory}/checkpoint")
    size = tables_in_memory()
    table.clear()
    size -= tables_in_memory()
    for load in (
        lambda: checkpoint.read(f"{directory}/checkpoint"),
        lambda: model.load_weights(f"{directory}/model.weights.h5"),
        lambda: keras.saving.load_model(f"{directory}/model.keras"),
    ):
        table.clear()
        tables_in_memory()
        print((peak_growth(load) - MODEL_BYTES) / TABLE_BYTES / size - 1)


@pytest.mark.one_version
def test_loading_takes_at_most_one_more_copy(tmp_path):
    script = f"from {__name__} import copies_to_load; copies_to_load({str(tmp_path)!r})"
    copies = np.float32(run_python("-c", script).stdout.split())
    assert len(copies) == 3
    assert np.all(copies <= 1), copies


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    "optimizer", [eb.optimizers.Adam, keras.optimizers.Adam, keras.optimizers.Adafactor]
)
@pytest.mark.parametrize("target", ["model", "layer"])
def test_after_quantizing_the_codes_answer_and_the_floats_are_gone(target, optimizer, tmp_path):
    layer, ids = eb.EmbeddingBag(4, 16), np.array([[1]])
    model = keras.Sequential([layer, keras.layers.LayerNormalization()])
    model.compile(keras.optimizers.LossScaleOptimizer(optimizer(0.1)), "mse")
    model.fit(ids, np.ones([1, 16]), verbose=0)
    floats = model.predict(ids, verbose=0)
    stale = tf.function(lambda: layer(ids))
    stale()
    big = [
        weakref.ref(v.value) for v in (*model.weights, *model.optimizer.variables) if v.ndim == 2
    ]
    assert len(big) >= 2

    (model if target == "model" else layer).quantize("int4")
    assert_array_equal(model.predict(ids, verbose=0), model(ids))
    assert np.abs(model(ids) - floats).max() > 1e-3
    gc.collect()
    assert [reference() for reference in big] == [None] * len(big)
    with pytest.raises(tf.errors.InvalidArgumentError, match="quantized or resized since"):
        stale()

    tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):  # The other weights have kept their slots.
        each.fit(ids, np.zeros([1, 16]), verbose=0)
    assert_array_equal(loaded(ids), model(ids))


@pytest.mark.skipif(not hasattr(keras.Model, "quantization_summary"), reason="Keras is too old.")
def test_the_summary_counts_values_and_not_bytes():
    model = model_of(eb.EmbeddingBag(100, 64))
    model.quantize("int4")
    summary = model.quantization_summary(verbose=False)
    assert "Quantized params : 6400\n" in summary
    assert "4000 bytes quantized vs 25600 bytes float32 (6.40x smaller)" in summary
