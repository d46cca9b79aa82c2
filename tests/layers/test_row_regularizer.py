"""A regularizer on the distinct rows of a batch, against the same in NumPy or on the rows alone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.optimizers.test_fusion import ops_of
from tests.support.layer_kinds import on_servers
from tests.support.problems import on_path, seeds

ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
IDS, USED = np.array([[1, 5, 1], [0, 5, 2]]), [1, 2, 5]  # 0 is padding.
L1L2 = keras.regularizers.L1L2(0.25, 0.5)


def fourth_powers(rows):
    return tf.reduce_mean(rows**4)


def make(kind, regularizer=L1L2, **options):
    options |= {"row_regularizer": regularizer, "mask_zero": True}
    if kind == "dynamic":
        (layer := eb.DynamicEmbedding(3, "sum", **options)).table.upsert(range(8), ROWS)
        return layer
    with on_servers(2 if kind == "sharded" else 0):
        return eb.EmbeddingBag(8, 3, weights=ROWS, **options)


def rows_of(layer):
    return layer(np.arange(8)[:, None], training=False).numpy()[1:]


def step_on_the_penalty(layer, wrap):
    (optimizer := eb.optimizers.SGD(1.0)).build(layer.trainable_weights)

    def step():
        with tf.GradientTape() as tape:
            pooled = layer(tf.constant(IDS))
            (penalty,) = layer.losses
            loss = 0 * tf.reduce_sum(pooled) + penalty
        gradients = tape.gradient(loss, layer.trainable_weights)
        assert all(isinstance(own, tf.IndexedSlices) for own in gradients)
        optimizer.apply(gradients)
        return penalty

    return wrap(step)()


def expected_after(regularizer, used=USED):
    with tf.GradientTape() as tape:
        penalty = regularizer(rows := tf.Variable(ROWS[used]))
    after = ROWS.copy()
    after[used] -= tape.gradient(penalty, rows)
    return penalty, after[1:]


@pytest.mark.parametrize("kind", ["fixed", "sharded", "dynamic"])
@pytest.mark.parametrize(
    "regularizer",
    [L1L2, fourth_powers, keras.regularizers.OrthogonalRegularizer()],
    ids=list("abc"),
)
@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_each_row_in_use_counts_once(kind, regularizer, wrap):
    layer, (penalty, after) = make(kind, regularizer), expected_after(regularizer)
    assert_allclose(step_on_the_penalty(layer, wrap), penalty, rtol=1e-5)
    assert_allclose(rows_of(layer), after, atol=1e-5)


@pytest.mark.parametrize("path", ["portable", "xla"])
def test_on_the_other_paths(path):
    layer, (penalty, after) = make("fixed"), expected_after(L1L2)
    assert_allclose(
        step_on_the_penalty(layer, lambda step: on_path(path, step)), penalty, rtol=1e-5
    )
    assert_allclose(rows_of(layer), after, atol=1e-5)


@pytest.mark.picks_devices
def test_a_fused_step_equals_an_eager_one():
    """The loss leaves out one call, whose rows have only their penalty."""
    for seed in seeds(6):
        rng = np.random.default_rng(seed)
        rows, width = [(30, 3), (3000, 70), (200_000, 2)][seed % 3]
        start, batches = (
            rng.normal(size=(rows, width)),
            rng.integers(-1, rows, (3, 40, 1 + 9 * seed)),
        )
        results = []
        for wrap in (lambda step: step, tf.function):
            with tf.device("CPU:0"):
                options = {"padding_index": -1, "row_regularizer": L1L2, "dtype": "float64"}
                layer = eb.EmbeddingBag(rows, width, weights=start, **options)
                holder = keras.layers.Lambda(lambda all_ids, own=layer: list(map(own, all_ids)))
                holder.table = layer
                (optimizer := eb.optimizers.AdamW(0.1, 0.5)).build(layer.trainable_weights)

            @wrap
            def step(layer=layer, holder=holder, optimizer=optimizer, batches=batches):
                batches = tf.unstack(batches)
                with tf.GradientTape() as tape:
                    first, second, _ = holder(batches)
                    loss = tf.reduce_sum(first * second) + 3 * layer.losses[0]
                optimizer.apply(tape.gradient(loss, layer.trainable_weights))
                return loss

            results.append((step(), step(), layer.embeddings.numpy()))
        assert ops_of(step) == {"ResourceEmbeddingBag": 3, "ResourcePenalizedBagUpdate": 1}
        for eager, fused in zip(*results, strict=True):
            assert_allclose(fused, eager, rtol=1e-9, atol=1e-9)


def many_features(kind, **options):
    ids = keras.Input([3], dtype="int64")
    layer = eb.MultiEmbeddingBag({"t": make(kind)}, {"a": "t", "b": "t"}, concatenate=True)
    model = keras.Model(ids, layer({"a": ids, "b": ids[:, :1]}))
    model.compile(eb.optimizers.SGD(1.0, **options), "mse", loss_weights=0.0)
    return model, layer.tables["t"]


@pytest.mark.parametrize(
    ("kind", "clipnorm"), [("fixed", None), ("fixed", 99.0), ("dynamic", None)]
)
def test_it_joins_the_loss_of_training_alone_and_is_saved(kind, clipnorm, tmp_path):
    model, _ = many_features(kind, clipnorm=clipnorm)
    model.save(tmp_path / "model.keras")
    model, (penalty, after) = (
        keras.saving.load_model(tmp_path / "model.keras"),
        expected_after(L1L2),
    )
    assert model.evaluate(IDS, np.zeros([2, 6]), verbose=0) == 0
    assert_allclose(
        model.fit(IDS, np.zeros([2, 6]), verbose=0).history["loss"], [penalty], rtol=1e-5
    )
    assert model.losses == []
    assert_allclose(rows_of(model.layers[-1].tables["t"]), after, atol=1e-5)
    eb.export(model, tmp_path / "export")
    server = tf.saved_model.load(tmp_path / "export")
    assert_allclose(server.serve(IDS), model(IDS), atol=1e-6)


def test_a_frozen_layer_has_none():
    (layer := make("fixed", trainable=False))(IDS, training=True)
    assert layer.losses == []


def test_the_rows_that_retrieval_reads_count_too():
    layer = eb.Retrieval(make("fixed"), in_batch=True, loss_weight=0)
    layer(tf.ones([2, 3]), [3, 6], training=True)
    assert_allclose(layer.losses, [expected_after(L1L2, [3, 6])[0]], rtol=1e-5)


def test_it_is_no_occurrence_of_a_key():
    step_on_the_penalty(layer := make("dynamic"), tf.function)
    assert_array_equal(layer.table.counts([0, 1, 2, 5]), [0, 2, 1, 2])


def test_a_second_derivative():
    layer = make("fixed")

    @tf.function
    def second():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                layer(IDS)
                (penalty,) = layer.losses
            total = tf.reduce_sum(inner.gradient(penalty, layer.embeddings).values)
        return tf.convert_to_tensor(outer.gradient(total, layer.embeddings))

    assert_array_equal(second()[:, 0], np.isin(range(8), USED))


@pytest.mark.picks_devices
def test_an_update_between_the_gradient_and_its_step_leaves_the_gradient():
    layer, optimizer = make("fixed"), eb.optimizers.SGD(1.0)
    optimizer.build(layer.trainable_weights)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = 0 * tf.reduce_sum(layer(IDS)) + layer.losses[0]
        gradients = tape.gradient(loss, layer.trainable_weights)
        layer.embeddings.assign_add(tf.ones([8, 3]))
        optimizer.apply(gradients)

    step()
    assert_allclose(rows_of(layer), expected_after(L1L2)[1] + 1, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_calls_under_one_tape_are_of_one_step(wrap):
    layer = make("fixed")

    def step():
        with tf.GradientTape():
            layer([[7]])  # Whose losses nobody reads.
        with tf.GradientTape():
            layer(IDS[:1])
            layer(IDS[1:])
            both = layer.losses
            layer([[3]])
            return both + layer.losses

    expected = [expected_after(L1L2, rows)[0] for rows in (USED, [3])]
    assert_allclose(wrap(step)(), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["fixed", "dynamic"])
def test_a_call_within_an_inner_function_is_refused(kind):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = make(kind)

        @tf.function
        def call(self, ids):
            return self.table(ids)

    (model := Model()).compile(eb.optimizers.SGD(), "mse")
    assert model.predict(IDS, verbose=0).shape == (2, 3)
    with pytest.raises(RuntimeError, match="off the model's call"):
        model.fit(IDS, np.zeros([2, 3]), verbose=0)


@pytest.mark.parametrize(
    ("regularizer", "ids"),
    [(fourth_powers, [[0]]), (keras.regularizers.OrthogonalRegularizer(), [[3]])],
)
def test_too_few_rows_have_no_penalty(regularizer, ids):
    model = keras.Sequential([keras.Input([1], dtype="int64"), layer := make("fixed", regularizer)])
    model.compile(eb.optimizers.SGD(), "mse", loss_weights=0.0)
    assert model.train_on_batch(np.array(ids), np.zeros([1, 3])) == 0
    assert_array_equal(layer.embeddings, ROWS)
