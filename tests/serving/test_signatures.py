"""Several signatures in one export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.support.dynamic_tables import model_of

IDS = tf.constant([[1, 2]], tf.int64)


def towers():
    fixed, dynamic = eb.EmbeddingBag(1000, 8), eb.DynamicEmbedding(8, "sum")
    dynamic.table.upsert(np.arange(1000), np.random.default_rng(0).random([1000, 8]))
    history, item = (keras.Input([None], dtype="int64", name=own) for own in ("history", "item"))
    users = keras.Model(history, keras.layers.Dense(8)(fixed(history) + dynamic(history)))
    items = keras.Model(item, fixed(item) * dynamic(item))
    return keras.Model([history, item], users(history) * items(item)), users, items


@pytest.mark.parametrize("options", [{}, {"portable": False}, {"updatable": True}], ids=str)
def test_two_towers_and_a_parser_share_their_tables(options, tmp_path):
    model, users, items = towers()

    def parse(examples):
        features = {"item": tf.io.FixedLenFeature([2], tf.int64)}
        return {"vector": items(tf.io.parse_example(examples, features)["item"])}

    specs = [tf.TensorSpec([None], tf.string, "examples")]
    signatures = {"user": users, "item": items, "parse": (parse, specs)}
    eb.export(model, tmp_path, signatures=signatures, **options)
    assert sum(each.stat().st_size for each in (tmp_path / "variables").iterdir()) < 3.9 * 32_000

    example = tf.train.Example()
    example.features.feature["item"].int64_list.value.extend([1, 2])
    loaded = tf.saved_model.load(tmp_path)
    answers = [
        (loaded.serve([IDS, IDS]), model([IDS, IDS])),
        (loaded.signatures["user"](history=IDS)["output_0"], users(IDS)),
        (loaded.signatures["item"](item=IDS)["output_0"], items(IDS)),
        (
            loaded.signatures["parse"](tf.constant([example.SerializeToString()]))["vector"],
            items(IDS),
        ),
    ]
    for found, expected in answers:
        assert_allclose(found, expected, atol=1e-6)


def test_one_takes_the_place_of_the_default(tmp_path):
    model, users, _ = towers()
    eb.export(model, tmp_path, signatures={"serving_default": users})
    loaded = tf.saved_model.load(tmp_path)
    assert list(loaded.signatures) == ["serving_default"]
    assert_allclose(loaded.serve(IDS), users(IDS), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda model: {"signatures": [model]}, "a dict by name"),
        (lambda model: {"signatures": {"raw": tf.abs}}, "Signature 'raw'.*input_signature"),
        (lambda model: {"signatures": {"apply_delta": model}, "updatable": True}, "of its own"),
        (lambda model: {"signatures": {"other": towers()[1]}, "updatable": True}, "no delta would"),
        (lambda model: {"format": "tflite"}, "format must be one of"),
    ],
)
def test_what_is_refused(options, message, tmp_path):
    model = model_of(eb.EmbeddingBag(4, 2))
    with pytest.raises((TypeError, ValueError), match=message):
        eb.export(model, tmp_path, **options(model))
    assert not list(tmp_path.iterdir())
