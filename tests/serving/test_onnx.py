"""ONNX files, in onnxruntime."""

import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import tf_embeddingbag as eb
from tests.support.dynamic_tables import EXTREME_KEYS, make_table, model_of
from tests.support.problems import COMBINERS, T
from tf_embeddingbag._serving import onnx_file

DENSE = np.array([[1, 3, -1], [-1] * 3, [2, 2, 1], [-1] * 3])
RAGGED = tf.ragged.constant([[1, 3, -1], [], [2], []], tf.int64)


def run(path, **request):
    session = onnxruntime.InferenceSession(path)
    assert {each.name for each in session.get_inputs()} == set(request)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, request), strict=True))


def parts(name, value):
    if not isinstance(value, tf.RaggedTensor):
        return {name: np.asarray(value)}
    return {f"{name}_values": value.values.numpy(), f"{name}_row_splits": value.row_splits.numpy()}


@pytest.mark.parametrize("ids", [DENSE, RAGGED], ids=["dense", "ragged"])
def test_every_kind_of_table_matches_predict(ids, tmp_path):
    """Row 0 is what a padded entry would read if it read any."""
    rows, is_ragged = np.vstack([[np.inf, np.nan], T[1:]]), isinstance(ids, tf.RaggedTensor)
    layers = {
        own: eb.EmbeddingBag(4, 2, weights=rows, combiner=own, padding_index=-1, max_norm=6)
        for own in COMBINERS
    }
    layers["skip"] = eb.EmbeddingBag(3, 2, out_of_range="skip")
    for mode in ("int8", "int4"):
        layers[mode] = eb.EmbeddingBag(4, 5, padding_index=-1)
        layers[mode].build()
        layers[mode].quantize(mode)
    layers["dynamic"] = eb.DynamicEmbedding(2, "mean", unseen="zeros", padding_index=-1)
    layers["dynamic"].table.upsert([0, 1, 2], rows[:3])
    given = keras.Input([None], dtype="int64", ragged=is_ragged, name="ids")
    weights = keras.Input([None], ragged=is_ragged, name="weights")
    scaling = keras.layers.Normalization(mean=[1, 2], variance=[3, 4])
    outputs = {name: layer(given) for name, layer in layers.items()}
    outputs["score"] = keras.layers.Dense(1)(scaling(layers["mean"](given, weights)))
    model = keras.Model([given, weights], outputs)
    eb.export(model, path := tmp_path / "model.onnx", format="onnx")

    for batch in (ids, ids[1:2], ids[:, :0]):
        factors = tf.cast(batch + 2, tf.float32)
        found = run(path, **parts("ids", batch), **parts("weights", factors))
        expected = model.predict_on_batch([tf.identity(batch), factors])
        assert set(found) == set(expected)
        for name in expected:
            assert_allclose(found[name], expected[name], atol=1e-5, equal_nan=False, err_msg=name)
    for bad in (-2, 4):
        wrong = tf.where(ids == 2, np.int64(bad), ids)
        with pytest.raises(InvalidArgument, match="out of data bounds"):
            run(path, **parts("ids", wrong), **parts("weights", tf.cast(ids, tf.float32)))


def test_keys_of_any_sign_and_size(tmp_path):
    table, keys = make_table(unseen="zeros", shards=2), np.array([[*EXTREME_KEYS, -5, 2**40]])
    table.upsert(keys[0, :4], T)
    model = model_of(eb.DynamicEmbedding(table=table), name="keys")
    eb.export(model, path := tmp_path / "model.onnx", format="ONNX")
    assert run(path, keys=keys)["output_0"].tolist() == [[*T.tolist(), [0, 0], [0, 0]]]


def test_a_remainder_of_floats(tmp_path):
    eb.export(
        lambda x: x % 2.0, path := tmp_path / "x", [tf.TensorSpec([2], name="x")], format="onnx"
    )
    assert run(path, x=np.float32([-0.5, 3]))["output_0"].tolist() == [1.5, 1]


def test_a_failed_check_names_its_cause(tmp_path):
    model = model_of(eb.EmbeddingBag(4, 2), ragged=True, name="ids")
    eb.export(model, path := tmp_path / "model.onnx", format="onnx")
    with pytest.raises(InvalidArgument, match="row_splits_must_rise"):
        run(path, ids_values=np.array([1, 2]), ids_row_splits=np.array([0, 1]))


def test_large_tables_go_into_a_file_of_their_own(tmp_path, monkeypatch):
    """tests/stress/large.py does it at a real size."""
    ids = keras.Input([2], dtype="int64", name="ids")
    model = keras.Model(ids, eb.EmbeddingBag(4, 2)(ids) + eb.EmbeddingBag(5, 2)(ids))
    path, request = tmp_path / "a [model].onnx", np.array([[0, 3]])
    for limit, files in [(0, 2), (0, 2), (2**20, 1)]:
        monkeypatch.setattr(onnx_file, "_MAX_INLINE_BYTES", limit)
        eb.export(model, path, format="onnx")
        assert len(list(tmp_path.iterdir())) == files
        assert_allclose(run(path, ids=request)["output_0"], model(request), atol=1e-7)


def compiled_function():
    table, specs = tf.Variable(T), [tf.TensorSpec([None, 2], tf.int64)]
    return tf.function(lambda ids: eb.embedding_bag(ids, table), specs, jit_compile=True)


def hashing_model():
    words = keras.Input([1], dtype="string")
    return keras.Model(words, eb.EmbeddingBag(4, 2)(keras.layers.Hashing(4, salt=1)(words)))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: model_of(eb.DynamicEmbedding(2)), {}, 'unseen="zeros"'),
        (
            lambda: model_of(eb.DynamicEmbedding(2, key_dtype="string"), "string"),
            {},
            "integer keys",
        ),
        (lambda: model_of(eb.EmbeddingBag(4, 2, dtype="bfloat16")), {}, "float32 model"),
        (hashing_model, {}, "StringToHashBucketStrong.*before the model"),
        (compiled_function, {}, "without jit_compile"),
        (hashing_model, {"updatable": True}, "a SavedModel"),
        (hashing_model, {"portable": False}, "a SavedModel"),
    ],
)
def test_what_cannot_convert_is_refused_and_nothing_is_written(make, options, message, tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        eb.export(make(), path, format="onnx", **options)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_missing_converter_and_a_directory(tmp_path, monkeypatch):
    model = model_of(eb.EmbeddingBag(4, 2))
    with pytest.raises(IsADirectoryError, match="Name a file"):
        eb.export(model, tmp_path, format="onnx")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(ImportError, match="pip install"):
        eb.export(model, tmp_path / "model.onnx", format="onnx")
