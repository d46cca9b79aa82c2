"""Exports for servers that do not have this package."""

import collections
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, model_of, random_keys
from tests.support.problems import COMBINERS, T
from tests.support.processes import run_python
from tests.support.serving import in_litert

SERVER = """
import json, sys, tensorflow as tf
for line in open(sys.argv[1]):
    path, request = json.loads(line)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
        signature = graph.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in request.items()}
        outputs = session.run({name: info.name for name, info in signature.outputs.items()}, feeds)
    print(json.dumps({name: value.tolist() for name, value in outputs.items()}))
assert "tf_embeddingbag" not in sys.modules
"""


def make_everything(vocabulary_file):
    """A model with a layer of each kind, and with a resource and an asset of Keras's own."""
    inputs = {
        "history": keras.Input([None], dtype="int64", ragged=True),
        "tags": keras.Input([None], dtype="int64", sparse=True),
        "words": keras.Input([2], dtype="string"),
        "route": keras.Input([], dtype="int32"),
    }
    known_words = keras.layers.StringLookup(vocabulary=str(vocabulary_file))(inputs["words"])
    shared = make_table(3, "truncated_normal", shards=2)
    features = [
        eb.EmbeddingBag(10, 3, combiner="max")(inputs["history"]),
        eb.EmbeddingBag(3, 3, combiner="sqrtn", max_norm=0.02)(known_words),
        eb.DynamicEmbedding(combiner="mean", table=shared, padding_index=3)(inputs["tags"]),
        eb.DynamicEmbedding(3, "sum", key_dtype="string", padding_index="")(inputs["words"]),
        shared(inputs["route"]),
    ]
    hidden = keras.layers.Dropout(0.5)(keras.layers.Concatenate()(features))
    score = eb.RoutedDense(2, 4)(hidden, inputs["route"])
    return keras.Model(inputs, {"score": score, "items": eb.DynamicEmbedding(1)(inputs["history"])})


def test_a_process_without_the_package_serves_exports(tmp_path):
    (tmp_path / "words.txt").write_text("to\nbe\n")
    model = make_everything(tmp_path / "words.txt")

    def batch(shift):
        bags = tf.ragged.constant([[1, 2, 3], [], [4]], tf.int64) + shift
        words = tf.constant([["to", "be"], ["or" * shift, ""], ["be", "be"]])
        return {
            "history": bags,
            "tags": bags.to_sparse(),
            "words": words,
            "route": tf.constant([0, 3, shift]),
        }

    optimizer = eb.optimizers.Adam(0.1)
    with tf.GradientTape() as tape:
        outputs = model(batch(0))
        loss = tf.reduce_sum(outputs["score"]) + tf.reduce_sum(outputs["items"].values)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    eb.export(model, tmp_path / "everything")
    inputs, expected = batch(2), model(batch(2))
    (tmp_path / "words.txt").unlink()
    request = {
        **{
            f"history_{part}": getattr(inputs["history"], part) for part in ("values", "row_splits")
        },
        **{
            f"tags_{part}": getattr(inputs["tags"], part)
            for part in ("indices", "values", "dense_shape")
        },
        "route": inputs["route"],
    }
    request = {name: value.numpy().tolist() for name, value in request.items()}
    request["words"] = inputs["words"].numpy().astype(str).tolist()

    small = eb.DynamicEmbedding(2, "sum")
    small.table.upsert([7, 9], T[:2])
    eb.export(model_of(small, name="bag"), tmp_path / "small")
    requests = [
        [str(tmp_path / "everything"), request],
        [str(tmp_path / "small"), {"bag": [[7, 9]]}],
    ]
    (tmp_path / "requests").write_text("\n".join(map(json.dumps, requests)))
    answers = run_python("-c", SERVER, tmp_path / "requests", cwd=tmp_path).stdout.splitlines()
    first, second = map(json.loads, answers)
    assert_allclose(first["score"], expected["score"], atol=1e-6)
    assert_allclose(first["items_values"], expected["items"].values, atol=1e-6)
    assert first["items_row_splits"] == [0, 3, 3, 4]
    assert second == {"output_0": [[4, 6]]}


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (0, {"initializer": [1, 2, 3]}),
        (1, {"initializer": "uniform", "seed": -5}),
        (37, {"initializer": "random_normal"}),
        (64, {"initializer": "truncated_normal"}),
        (100, {"initializer": "ones", "unseen": "zeros"}),
    ],
)
def test_unseen_keys_read_alike_in_predict_in_the_export_and_in_litert(size, options, tmp_path):
    rng = np.random.default_rng(size)
    keys, source = rng.permutation(random_keys(rng, 200)), make_table(3, **options)
    source.upsert(keys[:size], rng.normal(size=[size, 3]))
    table = make_table(3, **{**options, "seed": 0})
    table.set_weights(source.get_weights())  # With its seed.
    model = model_of(eb.DynamicEmbedding(table=table), name="keys")
    eb.export(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for batch in (keys.reshape(-1, 4), keys[None, :1]):
        assert_allclose(loaded.serve(batch), source.lookup(batch), atol=1e-7)
        assert_allclose(in_litert(tmp_path, keys=batch), source.lookup(batch), atol=1e-5)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_dense_ids_in_litert(combiner, tmp_path):
    ids, weights = keras.Input([3], dtype="int64", name="ids"), keras.Input([3], name="weights")
    bag = eb.EmbeddingBag(9, 4, combiner=combiner, padding_index=-1, max_norm=0.05)
    model = keras.Model([ids, weights], keras.layers.Dense(2)(bag(ids, weights)))
    eb.export(model, tmp_path)
    ids, weights = np.array([[0, 8, -1], [-1] * 3]), np.float32([[1, 2, 3]] * 2)
    assert_allclose(in_litert(tmp_path, ids=ids, weights=weights), model([ids, weights]), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "portable"), [("float64", True), ("bfloat16", True), ("float64", False)]
)
def test_a_layer_with_a_signature_of_its_own(dtype, portable, tmp_path):
    layer = eb.DynamicEmbedding(2, "mean", dtype=dtype)
    layer.table.upsert([1], [[1, 2]])
    keys = tf.ragged.constant([[[1, 2], []], [[1]]], tf.int64)
    expected = layer(keys)
    with pytest.raises(ValueError, match="pass input_signature"):
        eb.export(layer, tmp_path)
    eb.export(layer, tmp_path, [tf.RaggedTensorSpec([None] * 3, tf.int64)], portable=portable)
    assert (b"DynamicEmbeddingBag" in (tmp_path / "saved_model.pb").read_bytes()) != portable
    loaded = tf.saved_model.load(tmp_path)
    assert_allclose(np.float64(loaded.serve(keys).values), np.float64(expected.values), rtol=1e-12)
    names = loaded.signatures["serving_default"].structured_input_signature[1]
    assert set(names) == {"input_0_values", "input_0_row_splits", "input_0_row_splits_1"}


def test_no_table_ends_up_in_the_graph(tmp_path):
    """A graph cannot pass 2 GB, and variables can."""
    fixed, dynamic = eb.EmbeddingBag(100_000, 8), eb.DynamicEmbedding(8, "sum")
    dynamic.table.upsert(np.arange(100_000), np.random.default_rng(0).random([100_000, 8]))
    ids = keras.Input([2], dtype="int64")
    eb.export(keras.Model(ids, fixed(ids) + dynamic(ids)), tmp_path)
    assert (tmp_path / "saved_model.pb").stat().st_size < 400_000


def test_functions_within_a_model_are_traced_for_the_export_alone(tmp_path):
    table = make_table()
    lookup = tf.function(
        lambda keys: eb.embedding_bag(keys, table), [tf.TensorSpec(None, tf.int64)]
    )
    model = model_of(keras.layers.Lambda(lookup, output_shape=(2,)), name="User ID-1")
    for row in T:
        table.upsert([1], [row])
        eb.export(model, tmp_path)
        loaded = tf.saved_model.load(tmp_path)
        answer = loaded.signatures["serving_default"](User_ID_1=tf.constant([[1]], tf.int64))
        assert_array_equal([answer["output_0"], lookup([[1]])], [[row]] * 2)

    concrete = lookup.get_concrete_function()
    model = model_of(keras.layers.Lambda(lambda keys: concrete(keys), output_shape=(2,)))
    with pytest.raises(ValueError, match=r"DynamicEmbeddingBag.*traced earlier"):
        eb.export(model, tmp_path)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantized_model_with_many_tables(tmp_path):
    ids = keras.Input([None], dtype="int64", name="ids")
    many = eb.MultiEmbeddingBag(
        {"t": {"input_dim": 9, "output_dim": 6}}, {"a": "t", "b": "t"}, concatenate=True
    )
    features = [
        many({"a": ids, "b": ids}),
        eb.EmbeddingBag(9, 5)(ids),
        eb.DynamicEmbedding(2, "sum")(ids),
    ]
    model = keras.Model(ids, keras.layers.Concatenate()(features))
    many.quantize("int8")
    # Keras 3.12's `model.quantize` would refuse a model that is partly quantized.
    next(layer for layer in model.layers if type(layer) is eb.EmbeddingBag).quantize("int4")
    eb.export(model, tmp_path)
    ids, loaded = np.array([[0, 8, 8], [1, 2, 3]]), tf.saved_model.load(tmp_path)
    assert tf.int8 in [variable.dtype for variable in loaded.weights]
    assert_allclose(loaded.serve(ids), model(ids), atol=1e-6)
    assert_allclose(in_litert(tmp_path, ids=ids), model(ids), atol=1e-6)


def test_inputs_and_outputs_in_ordered_dicts_keep_their_names(tmp_path):
    inputs = collections.OrderedDict(
        (name, keras.Input([1], dtype="int64")) for name in ("user", "item")
    )
    layer = eb.EmbeddingBag(3, 1, weights=[[0], [1], [2]])
    user, item = map(layer, inputs.values())
    eb.export(
        keras.Model(inputs, collections.OrderedDict(score=100 * user + item, item=item)), tmp_path
    )
    loaded, ids = tf.saved_model.load(tmp_path), tf.constant([[1]], tf.int64)
    request = {"user": ids, "item": 2 * ids}
    for answer in (loaded.signatures["serving_default"](**request), loaded.serve(request)):
        assert (answer["score"], answer["item"]) == (102, 2)


SPECS = [tf.TensorSpec([None, None], tf.int64)]


class Wrapper(keras.Model):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.held = function, list(layers)

    def call(self, keys):
        return self.function(keys)


@pytest.mark.parametrize("portable", [False, True])
def test_functions_and_modules_export(portable, tmp_path):
    table, bag = make_table(), eb.EmbeddingBag(4, 2, weights=T)
    table.upsert([1], [[10, 20]])

    class Module(tf.Module):
        def __call__(self, keys):
            return eb.embedding_bag(keys, table) + bag(keys)

    for model, specs in [(tf.function(Module(), SPECS), None), (Module(), SPECS)]:
        eb.export(model, tmp_path, specs, portable=portable)
        loaded = tf.saved_model.load(tmp_path)
        assert_array_equal(loaded.serve([[1]]), [[13, 24]])


@pytest.mark.parametrize("portable", [False, True])
def test_a_wrapper_that_was_never_called(portable, tmp_path):
    layer = eb.DynamicEmbedding(2, "sum")
    layer.table.upsert([1], [[1, 2]])
    inner = model_of(layer)
    eb.export(Wrapper(inner, inner), tmp_path, SPECS, portable=portable)
    loaded = tf.saved_model.load(tmp_path)
    assert_array_equal(loaded.serve([[1]]), [[1, 2]])

    untrained = keras.layers.Dense(1)
    model = Wrapper(lambda keys: untrained(inner(keys)), inner, untrained)
    for model.built in (False, True):
        with pytest.raises(ValueError, match="has no weights yet"):
            eb.export(model, tmp_path, SPECS)


def test_a_model_that_reads_a_whole_table(tmp_path):
    table = make_table()
    table.upsert([1], [[1, 2]])
    model = Wrapper(lambda keys: table(keys) + table.export()[1], table)
    model(np.array([[1]]))
    with pytest.raises(ValueError, match=r"DynamicTableExport.*portable=False"):
        eb.export(model, tmp_path, SPECS)
    eb.export(model, tmp_path, SPECS, portable=False)
    loaded = tf.saved_model.load(tmp_path)
    assert_array_equal(loaded.serve([[1]]), [[[2, 4]]])
