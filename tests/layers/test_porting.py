"""The files of a model with `keras.layers.Embedding`, loaded into the same one with our layers."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb

pytestmark = pytest.mark.every_version

# Every row of a table of 6 is in each batch, so a lazy step equals a dense one.
IDS = [np.arange(6).reshape(6, 1), np.array([[0, 1], [2, 3], [4, 5]] * 2)]
TARGETS = np.linspace(-1, 1, 6)[:, None]


def stock_bag(ids, width, name=None):
    return keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(6, width, name=name)(ids))


def our_bag(ids, width, name=None):
    return eb.EmbeddingBag(6, width, combiner="mean", name=name)(ids)


def our_rows(ids, width, name=None):
    """It keeps the pooling layer, and so lies deeper than `our_bag`."""
    rows = eb.EmbeddingBag(6, width, name=name)(ids, pool=False)
    return keras.layers.Identity()(keras.layers.GlobalAveragePooling1D()(rows))


def make(kinds, optimizer, widths=(3, 3), names=(None, None)):
    inputs = [keras.Input([None], dtype="int64") for _ in kinds]
    first, second = (kind(*own) for kind, *own in zip(kinds, inputs, widths, names, strict=True))
    joined = keras.layers.Concatenate()([keras.layers.Dense(2, "tanh")(first), second])
    model = keras.Model(inputs, keras.layers.Dense(1)(joined))
    model.compile(optimizer, "mse")
    return model


def trained_and_saved(model, path):
    for _ in range(2):
        model.train_on_batch(IDS, TARGETS)
    (model.save if path.suffix == ".keras" else model.save_weights)(path)
    return model


def assert_they_go_on_alike(ours, stock):
    for _ in range(2):
        assert_allclose(ours(IDS), stock(IDS), rtol=1e-4, atol=1e-5)
        for model in (ours, stock):
            model.train_on_batch(IDS, TARGETS)
    assert_allclose(ours(IDS), stock(IDS), rtol=1e-4, atol=1e-5)
    assert ours.optimizer.iterations.numpy() == 4


def summed_by_row(kind):
    """Keras's own rules square the entries of a repeated row apart."""

    class Dense(kind):
        def update_step(self, gradient, variable, learning_rate):
            dense = keras.ops.convert_to_tensor(gradient + keras.ops.zeros_like(variable))
            super().update_step(dense, variable, learning_rate)

    return Dense(0.1, name=kind().name)


@pytest.mark.parametrize(
    ("name", "file", "kinds", "options"),
    [
        ("Adam", "m.weights.h5", (our_bag, our_bag), {}),
        ("RMSprop", "m.keras", (our_bag, our_bag), {}),
        ("AdamW", "m.weights.h5", (stock_bag, our_bag), {"widths": (3, 4)}),
        ("Nadam", "m.weights.h5", (our_bag, our_rows), {"widths": (3, 4)}),
        ("Adam", "m.keras", (our_bag, our_rows), {"names": ("user", "seen")}),
    ],
)
def test_the_next_steps_equal_the_stock_ones(name, file, kinds, options, tmp_path):
    kind = getattr(keras.optimizers, name)
    stock = trained_and_saved(
        make([stock_bag] * 2, summed_by_row(kind), **options), tmp_path / file
    )
    ours = make(kinds, eb.optimizers.from_keras(kind()), **options)
    ours.load_weights(tmp_path / file)
    assert_they_go_on_alike(ours, stock)


def test_tables_that_cannot_be_told_apart_are_refused(tmp_path):
    trained_and_saved(make([stock_bag] * 2, "sgd"), tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match=r"which is which.*name="):
        make((our_bag, our_rows), "sgd").load_weights(tmp_path / "m.weights.h5")


def test_the_state_of_another_kind_of_optimizer_is_not_taken(tmp_path):
    stock = trained_and_saved(make([stock_bag] * 2, "rmsprop"), tmp_path / "m.weights.h5")
    ours = make([our_bag] * 2, eb.optimizers.Adagrad())
    with pytest.warns(UserWarning, match="Skipping variable loading"):
        ours.load_weights(tmp_path / "m.weights.h5")
    assert_allclose(ours(IDS), stock(IDS), atol=1e-6)
    assert not ours.optimizer.built


def test_a_table_of_another_size_is_refused(tmp_path):
    trained_and_saved(make([stock_bag] * 2, "sgd", (3, 4)), tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match=r"shape \(6, 5\).*resize"):
        make([our_bag] * 2, "sgd", (3, 5)).load_weights(tmp_path / "m.weights.h5")


@pytest.mark.parametrize("attribute", ["embedding", "words"])
def test_a_subclassed_and_a_sequential_model(attribute, tmp_path):
    """Keras files an attribute under its own name, or under `layers`, whichever comes first."""

    class Model(keras.Model):
        def __init__(self, table):
            super().__init__()
            setattr(self, attribute, table)

        def call(self, ids):
            return getattr(self, attribute)(ids)

    for wrap in (Model, lambda table: keras.Sequential([table])):
        stock, ours = wrap(keras.layers.Embedding(6, 3)), wrap(eb.EmbeddingBag(6, 3))
        expected, _ = stock(IDS[0])[:, 0], ours(IDS[0])
        stock.save_weights(tmp_path / "m.weights.h5")
        ours.load_weights(tmp_path / "m.weights.h5")
        assert_array_equal(ours(IDS[0]), expected)


def attending(pool, named):
    """Its two `Dense` layers of one shape change places when the pooling gets shorter."""
    ids, numbers = keras.Input([2], dtype="int64"), keras.Input([2])
    first, second = (keras.layers.Dense(2, "tanh", name=name if named else None) for name in "ab")
    context = keras.layers.Identity()(keras.layers.Identity()(second(numbers)))
    joined = keras.layers.Concatenate()([context, pool(ids, first(numbers))])
    return keras.Model([ids, numbers], keras.layers.Dense(1)(joined))


def stock_weighted(ids, weights):
    rows = keras.layers.Embedding(6, 3)(ids) * keras.layers.Reshape([2, 1])(weights)
    return keras.ops.sum(rows, axis=1)


def test_other_layers_that_have_moved_are_found_by_name_or_refused(tmp_path):
    path, inputs = tmp_path / "m.weights.h5", [IDS[1], np.random.default_rng(0).random((6, 2))]
    for named in (True, False):
        stock = attending(stock_weighted, named)
        ours = attending(lambda *own: eb.EmbeddingBag(6, 3)(*own), named)
        stock.compile(summed_by_row(keras.optimizers.Adam), "mse")
        ours.compile(eb.optimizers.Adam(), "mse")
        stock.train_on_batch(inputs, TARGETS)
        stock.save_weights(path)
        if not named:
            with pytest.raises(ValueError, match=r"dense.*which is which"):
                ours.load_weights(path)
            continue
        ours.load_weights(path)
        for model in (ours, stock):
            model.train_on_batch(inputs, TARGETS)
        assert_allclose(ours(inputs), stock(inputs), rtol=1e-4, atol=1e-5)


def test_slots_that_could_be_a_kernels_are_refused(tmp_path):
    def build(pool):
        ids, numbers = keras.Input([2], dtype="int64"), keras.Input([6])
        return keras.Model([ids, numbers], keras.layers.Dense(3)(numbers) + pool(ids, 3))

    stock, ours, inputs = build(stock_bag), build(our_bag), [IDS[1], np.eye(6)]
    stock.compile("adam", "mse")
    stock.train_on_batch(inputs, np.ones([6, 3]))
    stock.save_weights(tmp_path / "m.weights.h5")
    ours.load_weights(tmp_path / "m.weights.h5")
    assert_allclose(ours(inputs), stock(inputs), atol=1e-6)
    ours.compile(eb.optimizers.Adam(), "mse")
    with pytest.raises(ValueError, match="before compile"):
        ours.load_weights(tmp_path / "m.weights.h5")


def test_one_table_after_another(tmp_path):
    path, optimizer = tmp_path / "m.weights.h5", eb.optimizers.Adam
    half = trained_and_saved(make([stock_bag, our_bag], optimizer(0.1), (3, 4)), path)
    (ours := make([our_bag] * 2, optimizer(), (3, 4))).load_weights(path)
    assert_they_go_on_alike(ours, half)


def test_beside_tables_that_are_stored_by_name(tmp_path):
    def build(pool):
        tables = {name: eb.EmbeddingBag(6, 2, name=name) for name in ("users", "films")}
        inputs = [keras.Input([None], dtype="int64") for _ in IDS]
        pooled = eb.MultiEmbeddingBag(tables, {name: name for name in tables}, True)(
            dict(zip(tables, inputs, strict=True))
        )
        joined = keras.layers.Concatenate()([pooled, pool(inputs[1], 3)])
        model = keras.Model(inputs, keras.layers.Dense(1)(joined))
        model.compile(eb.optimizers.Adam(0.1), "mse")
        return model

    half = trained_and_saved(build(stock_bag), tmp_path / "m.weights.h5")
    (ours := build(our_bag)).load_weights(tmp_path / "m.weights.h5")
    assert_they_go_on_alike(ours, half)
