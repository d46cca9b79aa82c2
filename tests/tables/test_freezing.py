"""A table trains unless it is frozen, or all the layers that use it are."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, summed

KEY = np.array([[1]])


def fit(model):
    model.compile(eb.optimizers.SGD(1.0), summed)
    model.fit(KEY, np.zeros([1, 1]), verbose=0)


def reloaded(model, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


@pytest.mark.parametrize("frozen", ["layer", "table", "loaded"])
def test_what_was_made_frozen_can_be_unfrozen(frozen, tmp_path):
    if frozen == "table":
        layer = eb.DynamicEmbedding(combiner="sum", table=make_table(1, trainable=False))
    else:
        layer = eb.DynamicEmbedding(1, "sum", initializer="zeros", trainable=False)
    model = reloaded(model_of(layer), tmp_path) if frozen == "loaded" else model_of(layer)
    assert model.trainable_weights == []
    model.layers[-1].trainable = True
    fit(model)
    assert contents(model.layers[-1].table) == {1: [-1]}


def dynamic_users(trainable):
    first = eb.DynamicEmbedding(1, "sum", initializer="zeros", trainable=trainable)
    return first, eb.DynamicEmbedding(combiner="sum", table=first.table), first.table


def users_of(table, trainable):
    options = {"tables": {"t": table}, "features": {"f": "t"}, "concatenate": True}
    return (
        eb.MultiEmbeddingBag(**options, trainable=trainable),
        eb.MultiEmbeddingBag(**options),
        table,
    )


USERS = {
    "dynamic": dynamic_users,
    "many": lambda trainable: users_of(eb.EmbeddingBag(2, 1, "zeros"), trainable),
    "many dynamic": lambda trainable: users_of(
        eb.DynamicEmbedding(1, "sum", initializer="zeros"), trainable
    ),
}


def call(layer, ids):
    if isinstance(layer, eb.MultiEmbeddingBag):
        return layer({"f": ids})
    return layer(ids[:, 0] if isinstance(layer, eb.DynamicTable) else ids)


class Both(keras.Model):
    def __init__(self, frozen, other):
        super().__init__()
        self.frozen, self.other = frozen, other

    def call(self, ids):
        return 10 * call(self.frozen, ids) + call(self.other, ids)


@pytest.mark.parametrize("kind", USERS)
@pytest.mark.parametrize("other", ["layer", "table"])
@pytest.mark.parametrize("style", ["functional", "set later", "loaded", "subclassed"])
def test_a_shared_table_trains_through_its_other_user_alone(kind, other, style, tmp_path):
    frozen, second, table = USERS[kind](trainable=style == "set later")
    if other == "table":
        second.trainable, second = False, table
    ids = keras.Input([1], dtype="int64")
    model = Both(frozen, second)
    if style != "subclassed":
        model = keras.Model(ids, model.call(ids))
    frozen.trainable = False if style == "set later" else frozen.trainable
    model = reloaded(model, tmp_path) if style == "loaded" else model
    fit(model)
    assert_array_equal(model(KEY), [[-11]])

    model.trainable = False
    assert [weight for weight in model.weights if weight.trainable] == []


def test_freezing_the_table_itself_freezes_it_for_all():
    first, second, table = dynamic_users(trainable=True)
    table.trainable = False
    assert first.trainable_weights == second.trainable_weights == []


@pytest.mark.parametrize("kind", USERS)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_table_that_is_unfrozen_inside_a_frozen_layer_trains(kind, is_loaded, tmp_path):
    layer, other, table = USERS[kind](trainable=True)
    ids, other.trainable = keras.Input([1], dtype="int64"), False
    model = keras.Model(ids, call(layer, ids))
    layer.trainable = False
    table.trainable = True
    model = reloaded(model, tmp_path) if is_loaded else model
    fit(model)
    assert_array_equal(model(KEY), [[-1]])
    model.layers[-1].trainable = False
    other.trainable = False
    assert model.trainable_weights == []
