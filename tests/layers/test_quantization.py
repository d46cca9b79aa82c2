"""layer.quantize and model.quantize: results, files and exports."""

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb

both_modes = pytest.mark.parametrize("mode", ["int8", "int4"])
needs_later_keras = pytest.mark.skipif(
    not hasattr(keras.quantizers, "Int4QuantizationConfig"),
    reason="Keras 3.12 has neither configs nor filters.",
)
IDS = np.array([[0, 1, -1], [2, 9, 9], [-1, -1, -1]])
BATCH = {"a": IDS, "b": IDS[::-1].copy()}


def make_layer(width=7, kind=eb.EmbeddingBag, **options):
    layer = kind(10, width, "random_normal", **{"padding_index": -1, **options})
    layer.build()
    return layer


def make_model():
    inputs = {name: keras.Input([3], dtype="int64", name=name) for name in BATCH}
    tables = {
        "wide": make_layer(33, combiner="mean", name="wide"),
        "narrow": make_layer(2, combiner="max", name="narrow"),
    }
    many = eb.MultiEmbeddingBag(tables, {"b": "wide", "a": "narrow"}, True, name="many")
    alone = make_layer(combiner="sqrtn", max_norm=0.1, name="alone")
    return keras.Model(inputs, {"many": many(inputs), "alone": alone(inputs["a"])})


def assert_same(actual, expected, tolerance=0.0):
    for name, output in expected.items():
        assert_allclose(actual[name], output, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("mode", "steps", "row_bytes"), [("int8", 255, 72), ("int4", 15, 40)])
def test_the_table_shrinks_within_the_bound(mode, steps, row_bytes):
    layer = make_layer(64, embeddings_regularizer="l2")
    (table,) = layer.get_weights()
    layer.quantize(mode)
    assert [(w.dtype, w.shape, w.trainable) for w in layer.weights] == [
        ("int8", (10, row_bytes), False)
    ]
    assert (layer.quantization_mode, layer.losses) == (mode, [])
    stored = layer.dequantized_embeddings().numpy()
    assert np.all(abs(stored - table) <= np.ptp(table, axis=1, keepdims=True) / (2 * steps) + 1e-7)
    rows = stored[IDS] * (IDS >= 0)[..., None]
    assert_allclose(layer(IDS, pool=False), rows, atol=1e-7)
    assert_allclose(layer(IDS), rows.sum(axis=1), atol=1e-6)


@both_modes
def test_a_model_predicts_saves_and_loads(mode, tmp_path):
    model = make_model()
    before = model.predict(BATCH, verbose=0)
    report = model.quantize(mode)
    if report is not None:  # Keras 3.12 makes none.
        assert {path.split("/")[-1] for path, *_ in report.quantized} >= {"many", "wide", "alone"}
    assert {weight.dtype for weight in model.weights} == {"int8"}
    after = model.predict(BATCH, verbose=0)
    assert_same(after, before, 0.001 if mode == "int8" else 0.02)
    assert np.any(after["many"] != before["many"])

    model.save(tmp_path / "model.keras")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(BATCH), after)
    model.save_weights(tmp_path / "model.weights.h5")
    other = make_model()
    other.quantize(mode)
    other.load_weights(tmp_path / "model.weights.h5")
    assert_same(other(BATCH), after)


def test_tables_of_both_modes_share_one_op():
    layer = make_model().get_layer("many")
    layer.tables["narrow"].quantize("int8")
    layer.quantize("int4")
    assert [table.quantization_mode for table in layer.tables.values()] == ["int4", "int8"]
    graph = tf.function(lambda: layer(BATCH)).get_concrete_function().graph
    kinds = [op.type for op in graph.get_operations() if "EmbeddingBag" in op.type]
    assert kinds == ["ResourceQuantizedEmbeddingBag"]
    apart = [layer.tables["wide"](BATCH["b"]), layer.tables["narrow"](BATCH["a"])]
    assert_array_equal(layer(BATCH), np.hstack(apart))
    with pytest.raises(ValueError, match="already quantized"):
        layer.quantize("int4")


@needs_later_keras
def test_quantizing_a_model_leaves_dynamic_and_quantized_tables_as_they_are():
    ids = keras.Input([None], dtype="int64")
    layers = [make_layer(4), make_layer(4), eb.DynamicEmbedding(2, "sum")]
    model = keras.Model(ids, [layer(ids) for layer in layers])
    layers[0].quantize("int8")
    model.quantize("int4")
    assert [layer.quantization_mode for layer in layers] == ["int8", "int4", None]


def test_a_refusal_names_the_table():
    layer = make_model().get_layer("many")
    layer.tables["narrow"].embeddings.value[4, 0].assign(np.nan)
    with pytest.raises(ValueError, match=r"Table 'narrow': .*row 4"):
        layer.quantize("int8")


@needs_later_keras
def test_the_summary_counts_the_bytes():
    model = keras.Sequential([keras.Input([3], dtype="int64"), make_layer(64)])
    model.quantize("int4")
    assert "int8 (400 bytes)" in model.quantization_summary(verbose=False)


def test_compiling_again_leaves_the_slots_out_of_the_file(tmp_path):
    model = keras.Sequential([keras.Input([3], dtype="int64"), eb.EmbeddingBag(2000, 64)])
    model.compile(eb.optimizers.Adam(), "mse")
    model.optimizer.build(model.trainable_variables)
    model.quantize("int8")
    model.compile(eb.optimizers.Adam(), "mse")
    model.save(tmp_path / "model.keras")
    assert (tmp_path / "model.keras").stat().st_size < 2000 * 64 * 2


@needs_later_keras
def test_filters_reach_the_tables_of_a_multi_embedding_bag():
    model = make_model()
    model.quantize("int8", filters=lambda layer: layer.name != "narrow")
    tables = model.get_layer("many").tables
    assert [table.quantization_mode for table in tables.values()] == ["int8", None]


def test_a_model_skips_what_cannot_be_quantized():
    class Subclass(eb.EmbeddingBag):
        pass

    ids = keras.Input([3], dtype="int64")
    fixed, routed = make_layer(), eb.RoutedDense(2, 1)
    others = [make_layer(kind=Subclass), eb.DynamicEmbedding(2, "sum")]
    outputs = [routed(fixed(ids), ids[:, 0] * 0), *(layer(ids) for layer in others)]
    model = keras.Model(ids, outputs)
    for mode, expected in (("float8", None), ("int8", "int8")):
        with pytest.warns(UserWarning, match="quantiz"):
            model.quantize(mode)
        modes = [layer.quantization_mode for layer in (fixed, routed, *others)]
        assert modes == [expected, None, None, None]
    assert [output.shape for output in model(IDS)] == [(3, 2), (3, 7), (3, 2)]
    others[0].quantize("int4", type_check=False)
    assert others[0].quantization_mode == "int4"


@needs_later_keras
def test_a_config_or_a_policy_can_name_the_mode():
    by_config, by_policy = make_layer(dtype="mixed_bfloat16"), make_layer()
    by_config.quantize(config=keras.quantizers.Int4QuantizationConfig())
    assert (by_config.quantization_mode, by_config(IDS).dtype) == ("int4", tf.bfloat16)
    before = by_policy(IDS)
    by_policy.dtype_policy = "int8_from_float32"
    assert [weight.dtype for weight in by_policy.weights] == ["int8"]
    assert_allclose(by_policy(IDS), before, atol=0.002)


def test_the_rest_of_a_model_still_trains():
    ids, layer, gate = keras.Input([3], dtype="int64"), make_layer(), keras.layers.Dense(3)
    features = keras.Input([1])
    model = keras.Model([ids, features], layer(ids, gate(features)))
    layer.quantize("int8")
    table, kernel = layer.embeddings.numpy(), gate.kernel.numpy()
    model.compile(eb.optimizers.SGD(1.0), "mse")
    model.fit([IDS, np.ones([3, 1])], np.ones([3, 7]), verbose=0)
    assert_array_equal(layer.embeddings.numpy(), table)
    assert np.all(gate.kernel.numpy() != kernel)


def test_it_predicts_on_mirrored_replicas(mirrored):
    with mirrored.scope():
        model = make_model()
        before = model(BATCH)
        model.quantize("int8")
    assert_same(model.predict(BATCH, verbose=0), before, 0.001)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize("mode", [None, "int8", "int4"])
def test_a_portable_export_has_stock_ops_only_and_converts_to_litert(mode, tmp_path):
    model = make_model()
    if mode:
        model.quantize(mode)
    with eb.portable():
        model.export(tmp_path, verbose=False)
    assert b"EmbeddingBag" not in (tmp_path / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(tmp_path)
    assert_same(loaded.serve(BATCH), model(BATCH), 1e-6)
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    interpreter = tf.lite.Interpreter(model_content=converted)
    assert_same(interpreter.get_signature_runner()(**BATCH), model(BATCH), 1e-6)


@pytest.mark.parametrize(
    ("saved", "loading", "message"),
    [
        ((None, 8), ("int8", 8), "is not quantized, but .* is int8 of width 8"),
        (("int8", 4), (None, 12), "is int8 of width 4, but .* is not quantized"),
        (("int8", 4), ("int4", 8), "is int8 of width 4, but .* is int4 of width 8"),
    ],
)
def test_weights_of_another_layout_are_refused(saved, loading, message, tmp_path):
    def make(mode, width):
        layer = make_layer(width)
        if mode:
            layer.quantize(mode)
        return keras.Sequential([keras.Input([3], dtype="int64"), layer])

    make(*saved).save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match=message):
        make(*loading).load_weights(tmp_path / "a.weights.h5")


def test_a_later_layout_is_refused(tmp_path):
    model = keras.Sequential([keras.Input([3], dtype="int64"), make_layer()])
    model.quantize("int8")
    model.save_weights(tmp_path / "a.weights.h5")
    with h5py.File(tmp_path / "a.weights.h5", "r+") as file:
        file["layers/embedding_bag/vars/layout"][0] = 2
    with pytest.raises(ValueError, match="layout version 2"):
        model.load_weights(tmp_path / "a.weights.h5")


def test_a_refusal_leaves_the_layer_as_it_was():
    layer = make_layer()
    layer.embeddings.value[4, 2].assign(np.inf)
    before = layer(IDS)
    for mode, error, message in [
        ("int8", ValueError, "row 4 of the table holds inf"),
        ("int3", ValueError, "Invalid quantization mode"),
        ("float8", NotImplementedError, "'int8', 'int4'"),
    ]:
        with pytest.raises(error, match=message):
            layer.quantize(mode)
    with pytest.raises(ValueError, match="no quantized table"):
        layer.dequantized_embeddings()
    assert_array_equal(layer(IDS), before)


def test_it_needs_a_built_layer_of_floats():
    with pytest.raises(ValueError, match="isn't yet built"):
        eb.EmbeddingBag(3, 2).quantize("int8")
    layer = make_layer()
    layer.quantize("int8")
    with pytest.raises(ValueError, match="already quantized"):
        layer.quantize("int4")
