"""Sending ids to shards, and joining their answers."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tf_embeddingbag._backends.partition import KEY_PARTS, Partition

pytestmark = pytest.mark.picks_devices

IDS = np.random.default_rng(0).integers(-1, 50, [40, 5])


def test_ranges_cover_everything_once():
    assert Partition.of_rows(10, 4).cut("abcdefghij") == ["abc", "def", "gh", "ij"]
    for shards in (1, 7, KEY_PARTS):
        parts = [part for own in Partition.of_keys(shards).ranges for part in own]
        assert parts == list(range(KEY_PARTS))


@pytest.mark.parametrize("sizes", [(50,), (20, 30), (1, 0, 49)])
def test_each_row_is_read_once_from_its_shard(sizes):
    partition, table = Partition(sizes), 10 * np.arange(50)
    split = partition.split(tf.constant(IDS), padding=-1)
    rows = split.join(list(map(tf.gather, partition.cut(table), split.ids()))).numpy()
    assert sorted(rows) == sorted(10 * np.unique(IDS[IDS >= 0]))
    assert_array_equal(np.append(rows, -10)[split.numbers], 10 * IDS)


@pytest.mark.parametrize("shards", [1, 3, 7])
def test_lookups_updates_and_edits_agree_on_the_shard_of_a_key(shards):
    partition, keys = Partition.of_keys(shards), tf.constant(IDS.ravel() << 40)
    split = partition.split(keys)
    sums = split.shares(split.sums(tf.ones([len(keys), 1])))
    dealt, positions = partition.deal(keys, tf.range(len(keys)))
    for distinct, own_sums, own, places in zip(split.ids(), sums, dealt, positions, strict=True):
        assert_array_equal(places, np.flatnonzero(np.isin(keys, distinct)))
        assert_array_equal(own_sums[:, 0], [np.sum(own == key) for key in distinct])
    assert sum(map(len, dealt)) == len(keys)
