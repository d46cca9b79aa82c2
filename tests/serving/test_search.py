"""A search in an export, in every runtime."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tf_embeddingbag._backends.portable import scans

pytestmark = pytest.mark.picks_devices

RNG = np.random.default_rng(0)
ROWS = np.float32(RNG.integers(-2, 3, [21, 3]))  # With many ties.
KEYS = np.append(RNG.integers(-(2**63), 2**63, 17), [0, -1, 5, 7])
REQUEST = {
    "queries": np.float32(RNG.integers(-2, 3, [4, 3])),
    "seen": np.array([[5, 7], [0, 99], [-1, -1], [KEYS[0], 20]]),
}


def make_model(items):
    """Every kind of table in one, since converting takes long."""
    queries, seen = (
        keras.Input([3], name="queries"),
        keras.Input([None], dtype="int64", name="seen"),
    )
    outputs = {}
    for name, (layer, k) in items.items():
        found = eb.layers.Retrieval(layer, k)(queries, exclude=seen)
        outputs |= {f"{name}_scores": found[0], f"{name}_ids": found[1]}
    return keras.Model({"queries": queries, "seen": seen}, outputs)


def dynamic(count=21):
    layer = eb.DynamicEmbedding(3, unseen="zeros", padding_index=0, devices=["CPU:0"] * 2)
    layer.table.upsert(KEYS[:count], ROWS[:count])
    return layer


def assert_matches(found, model):
    expected = model.predict(REQUEST, verbose=0)
    assert set(found) == set(expected)
    for name, own in expected.items():
        if name.endswith("ids"):
            assert_array_equal(found[name], own, name)
        else:
            assert_allclose(found[name], own, atol=1e-5, err_msg=name)


def serve(loaded):
    return loaded.signatures["serving_default"](**REQUEST)


@pytest.mark.parametrize("runtime", ["stock", "ours", "litert", "onnx"])
def test_it_matches_predict(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "BLOCK_ROWS", 8)
    codes = eb.EmbeddingBag(21, 3, weights=np.random.default_rng(1).normal(size=[21, 3]))
    codes.quantize("int4")
    items = {"fixed": (eb.EmbeddingBag(21, 3, mask_zero=True, weights=ROWS), 6)}
    items |= {"codes": (codes, 3), "keyed": (dynamic(), 6), "few": (dynamic(3), 4)}
    model, path = make_model(items | {"empty": (dynamic(0), 2)}), str(tmp_path / "model")
    options = {"ours": {"portable": False}, "onnx": {"format": "onnx"}}.get(runtime, {})
    eb.export(model, path, **options)
    if runtime == "onnx":
        session = onnxruntime.InferenceSession(path)
        names = [each.name for each in session.get_outputs()]
        found = dict(zip(names, session.run(names, REQUEST), strict=True))
    elif runtime == "litert":
        converted = tf.lite.TFLiteConverter.from_saved_model(path).convert()
        found = Interpreter(model_content=converted).get_signature_runner()(**REQUEST)
    else:
        found = serve(tf.saved_model.load(path))
    assert_matches(found, model)


def test_a_delta_changes_what_a_server_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "BLOCK_ROWS", 8)
    fixed, keyed = eb.EmbeddingBag(21, 3, weights=ROWS), dynamic(0)
    model = make_model({"fixed": (fixed, 5), "keyed": (keyed, 5)})
    eb.export(model, tmp_path, updatable=True)
    loaded = tf.saved_model.load(tmp_path)
    assert_matches(serve(loaded), model)
    fixed.embeddings.assign(-ROWS)
    keyed.table.upsert(KEYS, ROWS)
    loaded.signatures["apply_delta"](tf.constant(eb.export_delta(model)))
    assert_matches(serve(loaded), model)
