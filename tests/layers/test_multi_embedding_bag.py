"""The MultiEmbeddingBag layer."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import T, on_path

# In an order that is not alphabetical.
FEATURES = {"seen": "films", "tags": "tags", "liked": "films"}
IDS = {
    "liked": np.array([[3, 3], [0, 1]]),
    "seen": np.array([[0, 1], [2, 3]]),
    "tags": np.array([[1, -1], [-1, -1]]),
}
OUTPUT = [[2, 3, 20, 7, 8], [6, 7, 0, 2, 3]]


def make_layer(concatenate=True, **options):
    tables = {
        "tags": {"input_dim": 2, "output_dim": 1, "padding_index": -1},
        "films": eb.EmbeddingBag(4, 2, combiner="mean", name="films"),
    }
    layer = eb.MultiEmbeddingBag(tables, FEATURES, concatenate, **options)
    layer.build()
    layer.set_weights([np.array([[10], [20]]), T])
    return layer


def make_model(layer, **form):
    inputs = {name: keras.Input([None], dtype="int64", name=name, **form) for name in FEATURES}
    return keras.Model(inputs, layer(inputs))


def test_results_are_concatenated_in_the_declared_order(path):
    layer = make_layer()
    assert_array_equal(on_path(path, lambda ids: layer(ids))(IDS), OUTPUT)


def test_a_dict_of_results_from_ids_of_every_form():
    ids = {"liked": tf.sparse.from_dense([[3], [0]]), "seen": [[0, 1], []], "tags": IDS["tags"]}
    outputs = make_layer(False)({**ids, "other": tf.ones([2])}, {"seen": [[3, 1], []]})
    assert [(name, output.numpy().tolist()) for name, output in outputs.items()] == [
        ("seen", [[1.5, 2.5], [0, 0]]),
        ("tags", [[20], [0]]),
        ("liked", [[7, 8], [0, 0]]),
    ]


def test_other_keys_may_hold_anything():
    assert_array_equal(make_layer()({**IDS, "notes": [{"a": 1}, None]}), OUTPUT)


def test_a_name_may_have_a_slash():
    table = {"input_dim": 4, "output_dim": 2, "embeddings_initializer": "ones"}
    layer = eb.MultiEmbeddingBag({"user/id": table}, {"user/id": "user/id"})
    assert_array_equal(layer({"user/id": [[0, 3]]})["user/id"], [[2, 2]])


def test_it_is_one_op():
    layer = make_layer()
    graph = tf.function(lambda: layer(IDS)).get_concrete_function().graph
    assert sum("EmbeddingBag" in op.type for op in graph.get_operations()) == 1


def test_shapes():
    shapes = dict.fromkeys(FEATURES, (None, 5, 3))
    assert make_layer().compute_output_shape(shapes) == (None, 5, 5)
    assert make_layer(False).compute_output_shape(shapes)["tags"] == (None, 5, 1)
    assert make_model(make_layer()).output.shape == (None, 5)


@pytest.mark.parametrize("weighted", [False, True])
def test_masks_are_honoured(weighted):
    ids = {name: tf.constant(values) for name, values in IDS.items()}
    ids["seen"]._keras_mask = tf.constant([[True, False], [False, False]])
    output = make_layer()(ids, {"tags": tf.ones([2, 2])} if weighted else None)
    assert_array_equal(output, [[1, 2, 20, 7, 8], [0, 0, 0, 2, 3]])


def test_under_mixed_precision_only_the_output_is_rounded():
    output = make_layer(dtype="mixed_float16")(IDS, {"seen": np.full([2, 2], 70000.0)})
    assert output.dtype == tf.float16
    assert_array_equal(output, OUTPUT)


def test_fit_takes_the_exact_step_on_ragged_ids():
    model = make_model(make_layer(), ragged=True)
    model.compile(eb.optimizers.SGD(1.0), lambda upstream, output: tf.reduce_sum(upstream * output))
    upstream = np.random.default_rng(0).normal(size=[2, 5]).astype(np.float32)
    ragged = {name: tf.RaggedTensor.from_tensor(ids, padding=-1) for name, ids in IDS.items()}
    model.fit(tf.data.Dataset.from_tensors((ragged, upstream)), verbose=0, shuffle=False)
    films = T.astype(np.float64)
    for name, own in (("seen", upstream[:, :2]), ("liked", upstream[:, 3:])):
        np.subtract.at(films, IDS[name], own[:, None] / 2)
    assert_allclose(model.get_weights()[0], [[10], [20 - upstream[0, 2]]], rtol=1e-6)
    assert_allclose(model.get_weights()[1], films, atol=1e-6)
    assert not model.layers[-1].tables["films"].supports_jit


def test_it_trains_on_mirrored_replicas(mirrored):
    def trained():
        model = make_model(make_layer())
        model.compile(eb.optimizers.Adam(0.1), "mse")
        model.fit(IDS, np.ones([2, 5]), verbose=0)
        return model.get_weights()[1]

    with mirrored.scope():
        on_two = trained()
    assert_allclose(on_two, trained(), rtol=1e-5)
    assert np.all(on_two != T)


def test_it_can_be_frozen():
    assert make_model(make_layer(trainable=False)).trainable_variables == []


def test_a_dynamic_table_among_the_others(tmp_path):
    users = eb.DynamicEmbedding(1, "sum")
    users.table.upsert([2**50], [[5.0]])
    tables = {"users": users, "films": eb.EmbeddingBag(4, 2, keras.initializers.Constant(T))}
    layer = eb.MultiEmbeddingBag(tables, {"tags": "users", "seen": "films", "liked": "films"}, True)
    make_model(layer).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    output = loaded({**IDS, "tags": np.full([2, 2], 2**50)})
    assert_array_equal(output, [[10, 4, 6, 14, 16], [10, 12, 14, 4, 6]])


def test_the_order_survives_a_config_with_sorted_keys():
    config = json.dumps(keras.saving.serialize_keras_object(make_layer()), sort_keys=True)
    copy = keras.saving.deserialize_keras_object(json.loads(config))
    copy.set_weights(make_layer().get_weights())
    assert_array_equal(copy(IDS), OUTPUT)


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_that_is_also_used_alone_stays_shared(order, tmp_path):
    layer = make_layer()
    inputs = {name: keras.Input([2], dtype="int64", name=name) for name in FEATURES}
    outputs = [layer(inputs), layer.tables["films"](inputs["seen"], pool=False)]
    keras.Model(inputs, outputs[::order]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.weights) == 2
    pooled, single = loaded(IDS)[::order]
    assert_array_equal(pooled, OUTPUT)
    assert_array_equal(single, T[IDS["seen"]])


def test_a_bad_id_is_reported_with_its_feature():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Feature 'liked': indices\[1, 0\]"):
        make_layer()({**IDS, "liked": [[0], [4]]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.MultiEmbeddingBag({}, FEATURES), "tables must be a dict"),
        (lambda: eb.MultiEmbeddingBag({"a": T}, {"x": "b"}), "'x' names the table 'b'"),
        (lambda: eb.MultiEmbeddingBag({"a": T}, {"x": "a"}), "'a': Expected an EmbeddingBag"),
        (lambda: eb.MultiEmbeddingBag({"a": {"input_dim": 3}}, {"x": "a"}), "'a': .*output_dim"),
        (lambda: make_layer()([[0]]), "indices must be a dict"),
        (lambda: make_layer()({"seen": [[0]]}), r"lacks the features \['tags', 'liked'\]"),
        (lambda: make_layer()(IDS, {"sen": [[1.0]]}), r"weights has \['sen'\]"),
        (lambda: make_layer()({**IDS, "tags": [0, 1]}), r"'tags': .*ids\[:, None\]"),
        (lambda: make_layer()({**IDS, "tags": [[0, None]]}), "Feature 'tags': "),
        (lambda: make_layer()({**IDS, "tags": [[0]]}), "differ only in their last axis"),
        (lambda: make_layer()({k: keras.Input([2]) for k in IDS}), "'seen': .*dtype=\"int64\""),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
