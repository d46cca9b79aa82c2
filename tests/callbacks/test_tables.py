"""The Tables callback, as TensorBoard reads it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from numpy.testing import assert_allclose

import tf_embeddingbag as eb

projector = pytest.importorskip("tensorboard.plugins.projector")
accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

WORDS = ["the"] * 4 + ["a\tb"] * 3 + [" "] * 2 + ["rare"]


def fit(directory, epochs=2, **options):
    words, ids = keras.Input([1], dtype="string"), keras.Input([1], dtype="int64")
    dynamic = eb.DynamicEmbedding(2, "sum", key_dtype="string", keep_strings=True, name="words")
    tables = {"words": dynamic, "fixed": eb.EmbeddingBag(10, 2, name='the "films"')}
    many = eb.MultiEmbeddingBag(tables, {name: name for name in tables}, concatenate=True)
    model = keras.Model([words, ids], many({"words": words, "fixed": ids}))
    model.compile(eb.optimizers.SGD(0.1), "mse")
    inputs = [tf.constant(WORDS)[:, None], np.arange(10)[:, None]]
    callbacks = [eb.callbacks.Tables(directory, **options)]
    model.fit(inputs, np.ones([10, 4]), 2, epochs, 0, callbacks, shuffle=False)
    return tables


def curves(directory):
    events = accumulator.EventAccumulator(str(directory / "tables"), {"tensors": 0}).Reload()
    return {
        tag: {own.step: tf.make_ndarray(own.tensor_proto) for own in events.Tensors(tag)}
        for tag in events.Tags()["tensors"]
    }


def test_curves_and_histograms(tmp_path):
    tables = fit(tmp_path, update_freq=4)
    found = curves(tmp_path)
    assert found["words/keys"] == {4: 3, 5: 4, 8: 4, 10: 4}
    assert found["words/unseen"][10] == tables["words"].table.stats()["unseen"] == 6
    assert found["words/values"][10][:, 2].sum() == 8
    lengths = np.linalg.norm(tables["fixed"].embeddings, axis=1)
    assert_allclose(found['the "films"/lengths'][10][[0, -1], [0, 1]], [min(lengths), max(lengths)])


def test_the_projector_gets_the_commonest_keys_with_a_line_for_each(tmp_path):
    tables = fit(tmp_path, 1, sample=3, labels={'the "films"': tf.constant(["Up", "Heat"])})
    assert list(curves(tmp_path)["words/keys"]) == [5]
    text = (tmp_path / "tables/projector_config.pbtxt").read_text()
    entries = text_format.Parse(text, projector.ProjectorConfig()).embeddings
    expected = {
        "words": (["the", "'a\\tb'", "' '"], tables["words"].table.lookup(["the", "a\tb", " "])),
        'the "films"': (["Up", "Heat", "2"], tables["fixed"].embeddings[:3]),
    }
    assert {entry.tensor_name for entry in entries} == set(expected)
    for entry in entries:
        labels, rows = expected[entry.tensor_name]
        assert (tmp_path / "tables" / entry.metadata_path).read_text().splitlines() == labels
        assert_allclose(np.loadtxt(tmp_path / "tables" / entry.tensor_path), rows)


def test_labels_for_no_table_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'film'.*films"):
        fit(tmp_path, labels={"film": []})


@pytest.mark.picks_devices
def test_under_a_strategy(mirrored, tmp_path):
    with mirrored.scope():
        ids = keras.Input([1], dtype="int64")
        tables = eb.EmbeddingBag(4, 2, name="fixed"), eb.DynamicEmbedding(2, "sum", name="keys")
        (model := keras.Model(ids, tables[0](ids) + tables[1](ids))).compile(
            eb.optimizers.SGD(), "mse"
        )
    callbacks = [eb.callbacks.Tables(tmp_path)]
    model.fit(np.arange(4)[:, None], np.ones([4, 2]), 2, callbacks=callbacks, verbose=0)
    found = curves(tmp_path)
    assert (found["keys/keys"], found["fixed/values"][2][:, 2].sum()) == ({2: 4}, 8)
