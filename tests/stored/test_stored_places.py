"""Files hold tables and their slots by name and whole, in whatever order and shards they are."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.stored.test_stored_models import FIXTURES
from tests.support.layer_kinds import on_servers
from tests.support.problems import T

pytestmark = pytest.mark.every_version

ONE = tf.constant([[0]], tf.int64)


def compiled(model, optimizer, is_built=True):
    model.compile(optimizer, "mae")
    if is_built:
        optimizer.build(model.trainable_weights)
    return model


def step(model, inputs, upstream):
    with tf.GradientTape() as tape:
        loss = model.optimizer.scale_loss(tf.reduce_sum(model(inputs) * upstream))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return model(inputs)


def carry(model, make, way, directory):
    if way == "keras file":
        model.save(directory / "model.keras")
        return make(lambda: keras.saving.load_model(directory / "model.keras"))
    if way == "weights file":
        model.save_weights(directory / "model.weights.h5")
        (other := make()).load_weights(directory / "model.weights.h5")
        return other
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(directory / "state")
    other = make(is_built=way == "checkpoint")
    status = tf.train.Checkpoint(model=other, optimizer=other.optimizer).read(path)
    if not other.optimizer.built:
        other.optimizer.build(other.trainable_weights)
    status.assert_consumed()
    return other


WAYS = ["weights file", "checkpoint", "checkpoint before the optimizer is built"]
OPTIMIZERS = {
    "amsgrad": lambda: eb.optimizers.Adam(0.5, amsgrad=True),
    "rowwise": lambda: eb.optimizers.LossScaleOptimizer(eb.optimizers.RowwiseAdagrad(0.5), 4.0, 1),
    "stock": lambda: keras.optimizers.Nadam(0.5),
}


@pytest.mark.parametrize("way", ["keras file", *WAYS])
@pytest.mark.parametrize("servers", [(2, 0), (0, 3), (2, 3)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_shards_and_their_slots_load_under_any_number_of_servers(name, servers, way, tmp_path):
    def make(load=None, is_built=True, count=servers[1]):
        with on_servers(count):
            if load:
                return load()
            layers = [keras.Input([2], dtype="int64"), eb.EmbeddingBag(4, 2), keras.layers.Dense(1)]
            return compiled(keras.Sequential(layers), OPTIMIZERS[name](), is_built)

    model, ids = make(count=servers[0]), tf.constant([[0, 1], [2, 3], [3, 0]])
    step(model, ids, [[1.0], [-2.0], [3.0]])
    other = carry(model, make, way, tmp_path)
    assert len(other.weights) == 2 + max(servers[1], 1)
    assert_allclose(
        *(step(each, ids, [[0.1], [5.0], [-1.0]]) for each in (other, model)), rtol=1e-5
    )


def test_a_checkpoint_holds_each_shard_once(tmp_path):
    with on_servers(2):
        model = keras.Sequential([keras.Input([2], dtype="int64"), eb.EmbeddingBag(4, 2)])
    path = tf.train.Checkpoint(compiled(model, eb.optimizers.Adagrad())).write(tmp_path / "state")
    assert [shape for _, shape in tf.train.list_variables(path) if shape] == [[4, 2]] * 2


def two_tables(order, dynamic=False):
    inputs = {name: keras.Input([1], dtype="int64") for name in "ui"}
    tables = {
        name: eb.DynamicEmbedding(1, "sum", initializer="zeros")
        if dynamic
        else eb.EmbeddingBag(1, 1, "zeros")
        for name in order
    }
    return keras.Model(
        inputs, eb.MultiEmbeddingBag(tables, {"u": "users", "i": "items"}, True)(inputs)
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("order", [["users", "items"], ["items", "users"]])
def test_tables_and_their_slots_go_by_name(order, dynamic, way, tmp_path):
    def make(is_built=True, order=order[::-1]):
        return compiled(two_tables(order, dynamic), eb.optimizers.SGD(1.0, 0.5), is_built)

    model, inputs = make(order=order), {"u": ONE, "i": ONE}
    step(model, inputs, [-1.0, -2.0])
    other = carry(model, make, way, tmp_path)
    assert_array_equal(other(inputs), [[1, 2]])
    assert_array_equal(step(other, inputs, 0.0), [[1.5, 3]])


def test_a_checkpoint_of_many_tables_without_an_optimizer(tmp_path):
    model, other = two_tables(["users", "items"]), two_tables(["items", "users"])
    model.set_weights([np.float32([[1]]), np.float32([[2]])])
    tf.train.Checkpoint(other).read(
        tf.train.Checkpoint(model).write(tmp_path / "c")
    ).assert_consumed()
    assert_array_equal(other({"u": ONE, "i": ONE}), [[1, 2]])


def test_names_stay_text_and_a_missing_one_is_refused(tmp_path):
    def make(*names):
        layer = eb.MultiEmbeddingBag(
            {name: eb.EmbeddingBag(1, 1) for name in names}, {"f": names[0]}
        )
        layer({"f": ONE})
        return keras.Sequential([layer])

    model, other, renamed = make("../a/b", "é %2F"), make("../a/b", "é %2F"), make("../a/b", "c")
    for each in (model, other, renamed):
        each({"f": ONE})
    model.save_weights(tmp_path / "model.weights.h5")
    other.load_weights(tmp_path / "model.weights.h5")
    assert_array_equal(other.get_weights(), model.get_weights())
    with pytest.raises(ValueError, match="The file has the tables"):
        renamed.load_weights(tmp_path / "model.weights.h5")


def load_fixture(model, directory, way):
    if way == "checkpoint":
        checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
        checkpoint.read(str(FIXTURES / directory / "checkpoint")).assert_nontrivial_match()
    else:
        model.load_weights(FIXTURES / directory / "model.weights.h5")
    return model


@pytest.mark.parametrize("way", WAYS[:2])
def test_0_1_held_tables_by_position(way):
    """After a step of momentum that took users to 1 and items to 2."""
    model = compiled(two_tables(["users", "items"]), eb.optimizers.SGD(1.0, 0.5))
    assert_array_equal(
        step(load_fixture(model, "order", way), {"u": ONE, "i": ONE}, 0.0), [[1.5, 3]]
    )


@pytest.mark.parametrize("way", WAYS[:2])
def test_0_1_held_slots_shard_by_shard(way):
    """After a step of momentum that took the table from zeros to T, on two servers."""
    with on_servers(2):
        ids = keras.Input([None], dtype="int64")
        model = compiled(keras.Model(ids, eb.EmbeddingBag(4, 2)(ids)), eb.optimizers.SGD(1.0, 0.5))
    assert_array_equal(step(load_fixture(model, "shards", way), tf.range(4)[:, None], 0.0), 1.5 * T)


@keras.saving.register_keras_serializable("tests")
class OneSumForEachWeight(keras.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.sums = [self.add_variable(()) for _ in variables]

    def update_step(self, gradient, variable, learning_rate):
        total = self.sums[self._get_variable_index(variable)]
        self.assign_add(total, tf.reduce_sum(tf.abs(gradient := tf.convert_to_tensor(gradient))))
        self.assign_sub(variable, learning_rate * gradient / total)


@pytest.mark.filterwarnings("ignore:.*every row")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: eb.optimizers.Adam(0.5, gradient_accumulation_steps=2),
        lambda: keras.optimizers.Adafactor(0.5),
        lambda: OneSumForEachWeight(0.5),
    ],
)
def test_state_in_lists_of_other_kinds_goes_by_name_too(optimizer, way, tmp_path):
    def make(is_built=True, order=("items", "users")):
        return compiled(two_tables(order), optimizer(), is_built)

    model, inputs = make(order=("users", "items")), {"u": ONE, "i": ONE}
    step(model, inputs, [-1.0, 20.0])
    other = carry(model, make, way, tmp_path)
    assert_allclose(*(step(each, inputs, [3.0, -1.0]) for each in (other, model)), rtol=1e-6)


def test_a_list_that_is_filled_last_is_restored_before_the_first_step(tmp_path):
    inputs = {"u": ONE, "i": ONE}
    model, other = (
        compiled(two_tables(("users", "items")), OneSumForEachWeight(0.5), built)
        for built in (True, False)
    )
    step(model, inputs, [-1.0, 20.0])
    saved, loaded = (tf.train.Checkpoint(m=each, o=each.optimizer) for each in (model, other))
    loaded.read(saved.write(tmp_path / "state")).expect_partial()
    assert_allclose(*(step(each, inputs, [3.0, -1.0]) for each in (other, model)), rtol=1e-6)
