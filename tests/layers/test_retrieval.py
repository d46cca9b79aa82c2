"""The Retrieval layer: in `fit` and `evaluate`, and through saving."""

import warnings
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support import retrieval as reference
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
ROWS = np.float32(RNG.normal(size=[12, 4]))
QUERIES = np.float32(RNG.normal(size=[6, 4]))
# Each item is followed by the next.
HISTORY = np.arange(1, 12)[:, None]
TARGETS = np.roll(HISTORY[:, 0], -1)


def fixed(**options):
    return eb.EmbeddingBag(12, 4, weights=ROWS, **options)


def dynamic():
    layer = eb.DynamicEmbedding(4, "sum")
    layer.table.upsert(range(12), ROWS)
    return layer


def models(items, seen=None, **options):
    """One to train and one to search."""
    history, targets = keras.Input([1], dtype="int64"), keras.Input([], dtype="int64")
    user = keras.layers.Dense(4)((items if seen is None else seen)(history))
    layer = eb.layers.Retrieval(items, **{"k": 2} | options)
    trainer = keras.Model([history, targets], layer(user, targets, exclude=history))
    return trainer, keras.Model(history, layer(user, exclude=history))


@pytest.mark.parametrize(
    ("items", "options", "jit"),
    [
        (lambda: fixed(mask_zero=True), {}, False),
        (fixed, {"sampled": 8, "in_batch": True, "frequencies": np.arange(12)}, True),
        (lambda: eb.DynamicEmbedding(4, "sum"), {"sampled": 8}, False),
        (lambda: eb.DynamicTable(4), {"in_batch": True}, False),
    ],
    ids=["all rows", "xla", "dynamic", "table"],
)
def test_it_learns_and_reports_its_metrics_only_where_it_measured_them(items, options, jit):
    trainer, searcher = models(items(), fixed(), temperature=0.2, normalize=True, **options)
    trainer.compile(eb.optimizers.Adam(0.05), jit_compile=jit)
    data = tf.data.Dataset.from_tensors(((HISTORY, TARGETS),))
    logs = trainer.fit(data.repeat(40), epochs=2, validation_data=data, shuffle=False, verbose=0)
    assert set(logs.history) == {"loss", "val_loss", "val_recall_at_2", "val_ndcg_at_2"}
    assert logs.history["val_recall_at_2"][-1] == 1
    assert_array_equal(searcher.predict(HISTORY, verbose=0)[1][:, 0], TARGETS)


@pytest.mark.parametrize("setting", ["eager", "graph", "xla", "ragged", "mirrored"])
def test_evaluate_gives_recall_and_ndcg_of_bags(setting, mirrored):
    targets = [[3, 3, 7], [], [1, 2, 4, 5, 6], [9], [0, 11], [10, 8]]
    exclude = np.array([[0], [1], [2], [3], [-1], [5]])
    bags, is_ragged = tf.ragged.constant(targets, tf.int64), setting == "ragged"
    with (mirrored if setting == "mirrored" else tf.distribute.get_strategy()).scope():
        inputs = [keras.Input([4]), keras.Input([None], dtype="int64", ragged=is_ragged)]
        inputs.append(keras.Input([1], dtype="int64"))
        layer = eb.layers.Retrieval(fixed(padding_index=-1), 4)
        model = keras.Model(inputs, layer(*inputs))
        model.compile(run_eagerly=setting == "eager", jit_compile=setting == "xla")
    assert layer.supports_jit != is_ragged
    given = QUERIES, bags if is_ragged else bags.to_tensor(-1), exclude
    data = tf.data.Dataset.from_tensor_slices((given,)).batch(4)
    logs = model.evaluate(data, return_dict=True, verbose=0)
    expected = reference.recall_and_ndcg(reference.top_k(QUERIES, ROWS, 4, exclude)[1], targets)
    assert 0 < expected[1] < 1
    assert_allclose([logs["recall_at_4"], logs["ndcg_at_4"]], expected, rtol=1e-6)


def test_the_loss_of_a_bag_is_its_mean_and_the_model_gets_the_mean_of_those():
    layer = eb.layers.Retrieval(fixed(), loss_weight=3.0, temperature=0.5)
    each = eb.softmax_loss(QUERIES[[0, 0, 2]], [3, 7, 1], ROWS, temperature=0.5).numpy()
    expected = [each[:2].mean(), 0, each[2]]
    assert_allclose(layer(QUERIES[:3], [[3, 7], [], [1]]), expected, rtol=1e-6)
    assert_allclose(layer.losses, [3 * np.sum(expected) / 2], rtol=1e-6)
    assert layer(QUERIES[:0], tf.zeros([0], tf.int64), training=False).shape == [0]
    assert layer.losses == [0]
    alone = eb.layers.Retrieval(fixed(), loss_weight=0)
    assert alone(QUERIES[:1], [3]).shape == [1]
    assert alone.losses == []


def test_masked_steps_of_a_sequence_have_no_loss():
    ids, targets = np.array([[1, 2, 0], [3, 0, 0]]), np.array([[2, 5, 99], [4, -1, 0]])
    steps = fixed(mask_zero=True)(ids, pool=False)
    losses = eb.layers.Retrieval(fixed(), in_batch=True)(steps, targets)
    expected = eb.softmax_loss(ROWS[[1, 2, 3]], [2, 5, 4], ROWS, in_batch=True)
    assert_allclose(losses, [[*expected[:2], 0], [expected[2], 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("items", [fixed, dynamic])
def test_saving_and_cloning_keep_one_table_and_every_option(items, tmp_path):
    options = {"in_batch": True, "temperature": 0.5, "normalize": True, "loss_weight": 2.0}
    options |= {"frequencies": np.arange(1, 13)} if items is fixed else {}
    trainer, searcher = models(items(), **options)
    trainer.compile(eb.optimizers.Adagrad(0.5))
    trainer.train_on_batch([HISTORY, TARGETS])
    for name, model in {"trainer": trainer, "searcher": searcher}.items():
        model.save(tmp_path / f"{name}.keras")
    loaded = keras.saving.load_model(tmp_path / "searcher.keras")
    assert_array_equal(loaded(HISTORY), searcher(HISTORY))
    clone = keras.models.clone_model(trainer)
    clone.set_weights(trainer.get_weights())
    assert_array_equal(clone([HISTORY, TARGETS]), trainer([HISTORY, TARGETS]))
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    for copy in (clone, loaded):
        assert copy.layers[-1].items is copy.layers[1] is not trainer.layers[1]
    for model in (loaded, trainer):
        model.train_on_batch([HISTORY, TARGETS])
    assert loaded.evaluate([HISTORY, TARGETS]) == trainer.evaluate([HISTORY, TARGETS])


def test_a_mask_that_outlived_its_axis_is_refused():
    with pytest.raises(ValueError, match="a flag for each"):
        eb.layers.Retrieval(fixed())(QUERIES[:2], [1, 2], mask=tf.ones([2, 3], tf.bool))


def test_padding_in_bags_is_not_scanned():
    with mock.patch.object(ops, "log_sum_exp_of_scores", wraps=ops.log_sum_exp_of_scores) as scan:
        eb.layers.Retrieval(fixed(padding_index=-1))(QUERIES[:2], [[1, -1, -1], [-1, 2, -1]])
    assert scan.call_args.args[0].shape == [2, 4]


def test_two_layers_in_a_model_without_a_training_argument_report_their_own_metrics():
    class Twice(keras.Model):
        def __init__(self):
            super().__init__()
            self.heads = [eb.layers.Retrieval(fixed(), 6, sampled=3, name=name) for name in "ab"]

        def call(self, batch):
            return self.heads[0](*batch) + self.heads[1](-batch[0], batch[1])

    model, batch = Twice(), (QUERIES, TARGETS[:6])
    model.compile(eb.optimizers.SGD(0.0))
    stopping = keras.callbacks.EarlyStopping("val_a_recall_at_6", mode="max")
    logs = model.fit(batch, validation_data=[batch], callbacks=[stopping], verbose=0).history
    assert [name for name in logs if not name.startswith("val_")] == ["loss"]
    expected = reference.recall_and_ndcg(reference.top_k(QUERIES, ROWS, 6)[1], batch[1][:, None])[0]
    found = logs["val_a_recall_at_6"] + logs["val_b_recall_at_6"]
    assert_allclose(found, [expected, 1 - expected], rtol=1e-6)


def test_what_one_trace_did_leaves_the_logs_of_others_alone(tmp_path):
    trainer, searcher = models(fixed(), sampled=3)
    for model in (trainer, searcher):
        model.compile(eb.optimizers.SGD())
    first, again = (trainer.evaluate([HISTORY, TARGETS], verbose=0) for _ in range(2))
    assert first == again
    layer = trainer.layers[-1]
    tf.function(lambda: layer(QUERIES, TARGETS[:6], training=True))()
    assert tf.function(layer.recall.result)() == first[1]
    assert tf.function(lambda: (searcher(HISTORY), searcher.get_metrics_result())[1])().keys() == {
        "loss"
    }
    tf.saved_model.save(trainer, tmp_path)


def test_a_seed_gives_a_sequence_of_negatives():
    layers = [eb.layers.Retrieval(fixed(), sampled=3, seed=seed) for seed in (1, 1, 2)]
    first, again, other = ([own(QUERIES, TARGETS[:6]) for _ in range(2)] for own in layers)
    assert_array_equal(first, again)
    assert np.any(first[0] != first[1])
    assert np.any(first[0] != other[0])


@pytest.mark.parametrize("items", [fixed, dynamic])
def test_a_frozen_layer_leaves_a_shared_table_to_the_others(items):
    history, items = keras.Input([1], dtype="int64"), items()
    trainer = keras.Model(history, items(history))
    layer = eb.layers.Retrieval(items, trainable=False)
    with tf.GradientTape() as tape:
        losses = layer(QUERIES, TARGETS[:6])
    assert tape.gradient(losses, trainer.trainable_weights) == [None]


def test_quantizing_a_model_reaches_a_table_that_only_the_layer_holds():
    queries = keras.Input([4])
    model = keras.Model(queries, eb.layers.Retrieval(items := fixed(), 3)(queries))
    model.predict(QUERIES, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras lists the layers that have nothing to quantize.
        model.quantize("int4")
    expected = reference.top_k(QUERIES, items.dequantized_embeddings(), 3)
    assert_allclose(model.predict(QUERIES, verbose=0), expected, atol=1e-5)


def test_mixed_precision_scores_in_float32():
    layer = eb.layers.Retrieval(fixed(dtype="mixed_float16"), 3, dtype="mixed_float16")
    assert [own.dtype for own in layer(keras.Input([4]))] == ["float32", "int64"]
    assert_allclose(layer(QUERIES), reference.top_k(QUERIES, ROWS, 3), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: eb.layers.Retrieval(ROWS), "weights=matrix"),
        (lambda: eb.layers.Retrieval(fixed(), 0), "k must be a positive integer"),
        (lambda: eb.layers.Retrieval(fixed(), temperature=0), "temperature must be"),
        (lambda: eb.layers.Retrieval(fixed(), loss_weight=-1), "loss_weight must be"),
        (lambda: eb.layers.Retrieval(fixed())(keras.Input([5])), "the table's width, 4"),
        (lambda: eb.layers.Retrieval(fixed())(QUERIES, [1, 2]), "an id for each query"),
        (lambda: eb.layers.Retrieval(fixed())(QUERIES, [[1], []]), "a bag for each query"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_its_metrics_are_listed_once_within_other_layers():
    holder = keras.Layer()
    holder.inner = eb.layers.Retrieval(fixed(), 3)
    assert keras.Sequential([holder]).metrics_names == ["recall_at_3", "ndcg_at_3"]
