"""Eviction, expiry and admission."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, random_keys, summed, train

pytestmark = pytest.mark.picks_devices


@pytest.mark.parametrize("expire_after", [None, 12])
@pytest.mark.parametrize("evict", ["recency", "frequency"])
def test_the_keys_that_stay_are_exactly_the_best(evict, expire_after):
    rng = np.random.default_rng(0)
    universe, optimizer = random_keys(rng, 3000), eb.optimizers.SGD(1.0)
    table = make_table(1, max_size=300, evict=evict, expire_after=expire_after)
    rows, counts, last_steps, unfaded = collections.Counter(), collections.Counter(), {}, 0
    for step in range(150):
        keys = universe[rng.zipf(1.1, rng.choice([1, 5, 30, 30, 30, 900])) % 3000].tolist()
        train(table, optimizer, keys)
        rows.update(keys)
        counts.update(keys)
        last_steps.update(dict.fromkeys(keys, step))
        alive = [key for key in rows if step - last_steps[key] < (expire_after or np.inf)]
        gone = set(rows) - set(alive)
        scores = counts if evict == "frequency" else last_steps
        best = sorted(alive, key=lambda key, scores=scores: (scores[key], key))[-300:]
        if (unfaded := unfaded + len(keys)) >= 16 * 300:
            counts, unfaded = collections.Counter({k: n // 2 for k, n in counts.items()}), 0
        if step % 10 == 0:
            gone.add(best[0])
            table.remove([best.pop(0)])
        if step == 70:
            table.set_weights(table.get_weights())
        for key in gone:  # Only an eviction leaves a count behind.
            del counts[key]
        rows = collections.Counter({key: rows[key] for key in best})
        assert contents(table) == {key: [-count] for key, count in rows.items()}


@pytest.mark.parametrize("limit", ["max_size", "shrink"])
def test_a_key_in_regular_use_overtakes_those_that_are_not(limit):
    table = make_table(1, evict="frequency", max_size=2 if limit == "max_size" else None)
    optimizer = eb.optimizers.SGD()
    train(table, optimizer, [1, 1, 2, 2])
    for _ in range(20):
        train(table, optimizer, [3])
        table.shrink(2)
    assert set(contents(table)) == {2, 3}


def test_old_counts_fade():
    table, optimizer = make_table(1, evict="frequency", max_size=2), eb.optimizers.SGD()
    train(table, optimizer, [1, 2] * 10_000)
    for _ in range(16):  # 128 occurrences, against 10,000.
        train(table, optimizer, [3] * 8)
    assert 3 not in contents(table)
    for _ in range(24):
        train(table, optimizer, [3] * 8)
    assert 3 in contents(table)


def test_the_counts_of_evicted_keys_take_bounded_room():
    table, optimizer = make_table(1, evict="frequency", max_size=10_000), eb.optimizers.SGD()
    for step in range(30):
        train(table, optimizer, np.arange(5000) + 5000 * step)
        saved = sum(map(len, table.get_weights()[0].parts))
        assert saved < 120 * 120 + 10_000 * (20 + 2 * 12)


@pytest.mark.parametrize("shards", [1, 3])
def test_an_evicted_key_comes_back_fresh(shards):
    table = make_table(1, "ones", shards, evict="lfu")
    optimizer = eb.optimizers.SGD(0.125, momentum=0.5)
    for keys in ([1, 1, 1, 1], [2], [2]):
        train(table, optimizer, keys)
    table.shrink(1)
    assert contents(table) == {1: [0.5]}
    train(table, optimizer, [2])
    assert contents(table) == {1: [0.5], 2: [0.875]}


def test_shrinking_breaks_ties_by_key():
    table = make_table(1, shards=2)
    table.upsert([tf.int64.max, 5, tf.int64.min, -1], np.zeros([4, 1]))
    table.upsert([-9], [[0]])
    table.shrink(3)
    assert set(contents(table)) == {-9, 5, tf.int64.max}
    table.shrink(0)
    assert table.size() == 0


def test_the_limit_holds_for_upserts_and_over_shards():
    table = make_table(1, max_size=2)
    for key in (3, 2, 1):
        table.upsert([key], [[key]])
    assert set(contents(table)) == {1, 2}
    sharded = make_table(1, shards=7, max_size=100)
    train(sharded, eb.optimizers.SGD(), np.arange(1000))
    assert sharded.size() == 100


def test_keys_expire_in_shards_that_a_step_does_not_use():
    table, optimizer = make_table(1, shards=3, expire_after=2), eb.optimizers.SGD()
    train(table, optimizer, np.arange(30))
    train(table, optimizer, [0])
    table.upsert([-1], [[0]])
    table.lookup(np.arange(30))
    assert table.size() == 31
    train(table, optimizer, [0])
    assert set(contents(table)) == {0, -1}


@pytest.mark.parametrize("shards", [1, 2])
def test_admission_counts_occurrences_in_training_alone(shards):
    table, optimizer = (
        make_table(1, shards=shards, admit_after=3),
        eb.optimizers.Adagrad(1.0, 0.0, 0.0),
    )
    train(table, optimizer, [1, 1, 1, 2, 2, 3])
    eb.embedding_bag([[3, 3, 3]], table)
    assert contents(table) == {1: [-1]}
    train(table, optimizer, [2, 3])
    assert contents(table) == {1: [-1], 2: [-1]}
    table.remove([2])
    train(table, optimizer, [2, 3])
    assert set(contents(table)) == {1, 3}


@pytest.mark.one_version
def test_an_endless_stream_of_single_sightings_stays_out():
    table, optimizer = make_table(1, admit_after=2), eb.optimizers.SGD()
    for step in range(12):
        train(table, optimizer, np.arange(500_000) + step * 500_000)
    assert table.size() < 6_000_000 // 400


def test_mirrored_replicas_count_together_and_take_one_step(mirrored):
    with mirrored.scope():
        layer = eb.DynamicEmbedding(1, "sum", admit_after=2, expire_after=2)
        model = model_of(layer)
        model.compile(eb.optimizers.SGD(), summed)
    keys = np.array([[1, 2], [1, 3], [4, 4], [5, 6]])
    model.fit(keys, np.zeros([4, 1]), batch_size=2, shuffle=False, verbose=0)
    assert set(contents(layer.table)) == {1, 4}
