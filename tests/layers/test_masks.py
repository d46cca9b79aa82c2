"""`mask_zero`, and the masks that a sequence of vectors carries."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import T, on_path

IDS = np.array([[1, 3, 0]])


def fixed(**options):
    return eb.EmbeddingBag(4, 2, weights=[T], **options)


def quantized(**options):
    layer = fixed(**options)
    layer.quantize("int8")  # Each row has only its least and its greatest value.
    return layer


def dynamic(**options):
    layer = eb.DynamicEmbedding(2, **options)
    layer.table.upsert(range(4), T)
    return layer


def mask_of(output):
    return getattr(output, "_keras_mask", None)


@pytest.mark.parametrize("make", [fixed, quantized])
@pytest.mark.parametrize("padding", [None, 0, -1])
def test_mask_zero_leaves_id_0_out(make, padding, path):
    layer = make(mask_zero=True, combiner="mean", padding_index=padding)
    ids = tf.constant([[1, 0, 3, padding or 0]])
    assert_allclose(on_path(path, layer)(ids), [[5, 6]], rtol=1e-6)
    assert_allclose(layer(tf.RaggedTensor.from_tensor(ids)), [[5, 6]], rtol=1e-6)


def test_mask_zero_in_the_other_layers_and_after_loading(tmp_path):
    ids = keras.Input([3], dtype="int64")
    many = eb.MultiEmbeddingBag({"t": fixed(mask_zero=True, combiner="mean")}, {"f": "t"}, True)
    model = keras.Model(ids, [many({"f": ids}), dynamic(mask_zero=True, combiner="mean")(ids)])
    model.save(tmp_path / "model.keras")
    assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(IDS), [[[5, 6]]] * 2)
    with pytest.raises(ValueError, match="not both"):
        dynamic(mask_zero=True, padding_index=7)


def averaging(layer, **input_options):
    ids = keras.Input([None], **{"dtype": "int64", **input_options})
    return keras.Model(ids, keras.layers.GlobalAveragePooling1D()(layer(ids, pool=False)))


@pytest.mark.parametrize("make", [fixed, quantized, dynamic])
@pytest.mark.parametrize("options", [{"padding_index": 0}, {"mask_zero": True}])
def test_padding_is_not_averaged_in(make, options, tmp_path):
    model = averaging(make(**options))
    eb.export(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for answer in (
        model(IDS),
        model.predict(IDS, verbose=0),
        loaded.serve(IDS),
    ):
        assert_allclose(answer, [[5, 6]], rtol=1e-6)
    assert_allclose(averaging(make(send_mask=False, **options))(IDS), [[10 / 3, 4]], rtol=1e-6)


def test_whatever_counts_nowhere_is_masked():
    words = eb.DynamicEmbedding(2, key_dtype="string", padding_index="")
    sparse = tf.SparseTensor([[0, 1], [0, 0]], [3, 1], [1, 3])
    for output in (
        words([["to", "be", ""]]),
        fixed(out_of_range="skip")([[1, 3, 9]], pool=False),
        fixed(padding_index=-1, mask_zero=True)([[1, 3, 0]], pool=False),
        fixed()(IDS, pool=False, mask=tf.constant(IDS > 0)),
        fixed()(sparse, pool=False),
        dynamic()(sparse),
    ):
        assert_array_equal(mask_of(output), [[True, True, False]])
    ragged = fixed(padding_index=0)([[1, 0], []], pool=False)
    assert mask_of(ragged).to_list() == [[True, False], []]


def test_only_an_axis_of_steps_has_a_mask():
    layer, bags = fixed(padding_index=0), tf.constant([[[1, 0], [0, 0]]])
    for output in (layer(IDS), layer(IDS[0], pool=False), layer(bags), fixed()(IDS, pool=False)):
        assert mask_of(output) is None
    steps = tf.constant([[True, False]])
    assert_array_equal(mask_of(layer(bags, mask=steps)), steps)
    many = eb.MultiEmbeddingBag({"t": layer}, {"a": "t", "b": "t"})
    outputs = many({"a": bags, "b": bags}, mask={"a": None, "b": steps})
    assert [mask_of(output) is None for output in outputs.values()] == [True, False]


@pytest.mark.parametrize("make", [fixed, dynamic])
@pytest.mark.parametrize("reader", ["lstm", "attention"])
def test_layers_that_follow_see_the_mask_of_a_stock_embedding(make, reader):
    ids, lstm = keras.Input([3], dtype="int64"), keras.layers.LSTM(2)
    stock = keras.layers.Embedding(4, 2, weights=[T], mask_zero=True)(ids)
    outputs = [
        lstm(vectors) if reader == "lstm" else keras.layers.Attention()([vectors, vectors])
        for vectors in (stock, make(mask_zero=True)(ids, pool=False))
    ]
    assert_allclose(*keras.Model(ids, outputs).predict(IDS, verbose=0), rtol=1e-6)


def test_a_subclass_decides_its_own_mask():
    class Own(eb.EmbeddingBag):
        def compute_mask(self, ids, previous_mask=None):
            return keras.ops.any(ids > 0, axis=-1)

    assert_array_equal(mask_of(Own(4, 2)(tf.constant([[[1, 0], [0, 0]]]))), [[True, False]])
