"""compat.tfra: the optimizers of TensorFlow 1 on dynamic tables."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.compat.reading import read
from tests.support.dynamic_tables import contents

pytestmark = pytest.mark.picks_devices

de, v1 = eb.compat.tfra, tf.compat.v1
OPTIMIZERS = {
    "Adadelta": lambda _: v1.train.AdadeltaOptimizer(1.0),
    "Adagrad": lambda _: v1.train.AdagradOptimizer(0.5),
    "AdagradDA": lambda step: v1.train.AdagradDAOptimizer(0.5, step),
    "Adam": lambda _: v1.train.AdamOptimizer(0.1),
    "Ftrl": lambda _: v1.train.FtrlOptimizer(0.5, l1_regularization_strength=0.01),
    "SGD": lambda _: v1.train.GradientDescentOptimizer(0.01),
    "Momentum": lambda _: v1.train.MomentumOptimizer(0.01, 0.9),
    "ProximalAdagrad": lambda _: v1.train.ProximalAdagradOptimizer(0.5),
    "Proximal": lambda _: v1.train.ProximalGradientDescentOptimizer(0.01, 0.1),
    "RMSProp": lambda _: v1.train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
}
IDS = [1, 3, 3, 9]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_steps_in_a_graph_equal_those_of_a_dense_variable(name):
    shards, width = 1 + len(name) % 3, [1, 5, 10][len(name) % 3]
    start = np.random.default_rng(0).random([10, width], np.float32)

    def train(is_dynamic):
        with tf.Graph().as_default(), v1.Session() as session:
            global_step, scale = v1.train.create_global_step(), tf.Variable(0.5)
            optimizer = OPTIMIZERS[name](global_step)
            if is_dynamic:
                table = de.get_variable("table", dim=width, devices=["CPU:0"] * shards)
                session.run(table.upsert(np.arange(10), start))
                rows, trainable = de.embedding_lookup(table, IDS, return_trainable=True)
                optimizer = de.DynamicEmbeddingOptimizer(optimizer)
            else:
                trainable = tf.Variable(start)
                rows = tf.nn.embedding_lookup(trainable, IDS)
            loss = tf.reduce_sum(tf.square(rows * scale - [[1], [2], [0], [-1]]))
            step = optimizer.minimize(loss, var_list=[trainable, scale], global_step=global_step)
            session.run(v1.global_variables_initializer())
            for _ in range(10):
                session.run(step)
            assert session.run(global_step) == 10
            return session.run(tf.concat([tf.reshape(rows, [-1]), [scale]], axis=0))

    assert_allclose(train(is_dynamic=True), train(is_dynamic=False), rtol=1e-5, atol=1e-6)


def test_a_monitored_session_resumes_under_another_shard_count(tmp_path):
    def train(shards):
        with tf.Graph().as_default():
            table = de.get_variable("table", dim=1, devices=["CPU:0"] * shards, initializer=1.0)
            ids = tf.SparseTensor([[0, 0]], tf.constant([7], tf.int64), [1, 1])
            rows = de.embedding_lookup(table, [7]), de.safe_embedding_lookup_sparse(table, ids)
            optimizer = de.DynamicEmbeddingOptimizer(v1.train.MomentumOptimizer(0.1, 0.9))
            step = optimizer.minimize(tf.reduce_mean(rows), v1.train.get_or_create_global_step())
            with v1.train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path)) as session:
                session.run(step)
                return session.run(rows[0])

    assert_allclose([train(shards=2), train(shards=3)], [[[0.9]], [[0.71]]], rtol=1e-6)


def test_steps_on_several_threads_keep_their_rows_apart():
    with tf.Graph().as_default(), v1.Session() as session:
        table, ids = de.get_variable("table", dim=4), v1.placeholder(tf.int64, [None])
        loss = tf.reduce_sum(de.embedding_lookup(table, ids) * tf.cast(ids, tf.float32)[:, None])
        optimizer = de.DynamicEmbeddingOptimizer(v1.train.GradientDescentOptimizer(1.0), bp_v2=True)
        step = optimizer.minimize(loss)
        session.run(v1.global_variables_initializer())
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda batch: session.run(step, {ids: batch}), np.arange(2000).reshape(-1, 10)
                )
            )
        assert_allclose(session.run(table.lookup(np.arange(2000)))[:, 0], -np.arange(2000))


def test_an_optimizer_that_is_not_wrapped_is_refused():
    with tf.Graph().as_default(), pytest.raises(TypeError, match="DynamicEmbeddingOptimizer"):
        v1.train.AdamOptimizer().minimize(de.embedding_lookup(de.get_variable("table"), [1]))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    ("policy", "kept", "after"),
    [(de.FrequencyRestrictPolicy, 1, -1), (de.TimestampRestrictPolicy, 2, -2.5 - 1.75)],
)
def test_restricted_keys_come_back_with_fresh_slots(policy, kept, after, wrap):
    table = de.Variable(devices=["CPU:0"] * 2, restrict_policy=policy)
    optimizer = de.DynamicEmbeddingOptimizer(v1.train.MomentumOptimizer(1.0, 0.5))

    @wrap
    def train(ids):
        with tf.GradientTape() as tape:
            rows, trainable = de.embedding_lookup(table, ids, return_trainable=True)
        optimizer.apply_gradients([(tape.gradient(rows, trainable), trainable)] * 2)

    for ids in ([1, 1, 1, 1], [2], [2]):
        train(tf.constant(ids, tf.int64))
    table.restrict(1, trigger=2)
    assert table.size() == 2
    table.restrict(1)
    for each in (table, table.restrict_policy.status, *table.get_slot_variables(optimizer)):
        assert set(contents(each)) == {kept}
    train(tf.constant([2], tf.int64))
    assert contents(table)[2] == [after]


def test_restriction_in_a_graph():
    with tf.Graph().as_default(), v1.Session() as session:
        table = de.get_variable("table", restrict_policy=de.FrequencyRestrictPolicy)
        optimizer = de.DynamicEmbeddingOptimizer(v1.train.AdagradOptimizer(1.0))
        step = optimizer.minimize(de.embedding_lookup(table, IDS))
        session.run(v1.global_variables_initializer())
        for op in (step, table.restrict(2)):
            session.run(op)
        assert sorted(session.run(table.export()[0])) == [3, 9]


def test_an_object_checkpoint_keeps_slots(tmp_path):
    def train():
        table = de.Variable()
        optimizer = de.DynamicEmbeddingOptimizer(v1.train.MomentumOptimizer(1.0, 0.5))
        _, trainable = de.embedding_lookup(table, [4], return_trainable=True)
        checkpoint = tf.train.Checkpoint(table=table, optimizer=optimizer, trainable=trainable)
        checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
        optimizer.minimize(lambda: de.embedding_lookup(table, [4]))
        checkpoint.save(tmp_path / "checkpoint")
        return contents(table)

    assert [train(), train()] == [{4: [-1]}, {4: [-2.5]}]


def test_a_saver_takes_the_tables_of_slots_beside_their_variable(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        table = de.get_variable("table")
        rows, trainable = de.embedding_lookup(table, IDS, return_trainable=True)
        optimizer = de.DynamicEmbeddingOptimizer(v1.train.AdagradOptimizer(1.0, 0.5))
        assert optimizer.get_slot(trainable, "accumulator") is None
        step = optimizer.minimize(rows)
        slot = optimizer.get_slot(trainable, "accumulator").params
        assert [slot] == table.get_slot_variables(optimizer)
        assert optimizer.get_slot(trainable, "other") is None

        saver = v1.train.Saver([table, slot])
        session.run(v1.global_variables_initializer())
        session.run(step)
        path = saver.save(session, str(tmp_path / "saved"))
        session.run(step)
        saver.restore(session, path)
        assert read(session.run, slot) == {1: [1.5], 3: [4.5], 9: [1.5]}
        assert session.run(slot.lookup(77)) == 0.5


def test_update_op_inserts_the_ids_and_tells_the_policy():
    with tf.Graph().as_default(), v1.Session() as session:
        table = de.Variable(initializer=2.0, restrict_policy=de.FrequencyRestrictPolicy)
        _, trainable = de.embedding_lookup(table, IDS, return_trainable=True)
        for op in (table.upsert([9], [[5]]), trainable.update_op()):
            session.run(op)
        assert read(session.run, table) == {1: [2], 3: [2], 9: [5]}
        assert read(session.run, table.restrict_policy.status) == {1: [1], 3: [2], 9: [1]}
        assert session.run(trainable.size()) == 3
    with pytest.raises(TypeError, match=r"call variable\.upsert"):
        de.embedding_lookup(de.Variable(), IDS, return_trainable=True)[1].update_op()


def test_the_store_has_the_trainables_of_a_function():
    table = de.Variable()
    optimizer = de.DynamicEmbeddingOptimizer(v1.train.GradientDescentOptimizer(1.0))
    loss = tf.function(lambda: sum(de.embedding_lookup(table, [4], name=own) for own in "ab"))
    with tf.GradientTape() as tape:
        value = loss()
    trainables = list(table.trainable_store.values())
    optimizer.apply_gradients(zip(tape.gradient(value, trainables), trainables, strict=True))
    assert contents(table) == {4: [-2]}
    assert table.get_trainable_by_name("b") is trainables[1]
    assert table.get_trainable_by_name("c") is None
    with tf.Graph().as_default():
        table = de.Variable()
        made = [de.embedding_lookup(table, [4], return_trainable=True)[1] for _ in range(2)]
        assert list(table.trainable_store.values()) == made
