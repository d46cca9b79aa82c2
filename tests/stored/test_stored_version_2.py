"""Version 2 of each format, as 0.2 wrote it. Never regenerate these."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.stored.test_stored_places import ONE, WAYS, compiled, load_fixture, step, two_tables
from tests.support.dynamic_tables import contents, make_table, train

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.2"


@pytest.mark.parametrize("way", ["checkpoint", "pickle"])
def test_a_table_with_its_evicted_counts_and_its_place_among_the_deltas(way):
    """Key 1 has occurred three times, and the evicted key 2 twice."""
    table = make_table(1, evict="frequency", max_size=1)
    if way == "checkpoint":
        tf.train.Checkpoint(table=table).read(str(FIXTURES / "table")).assert_consumed()
    else:
        table.set_weights(pickle.loads((FIXTURES / "weight.pickle").read_bytes()))
    assert contents(table) == {1: [-3]}
    table.apply_delta(FIXTURES / "delta.npz")
    assert contents(table) == {1: [5]}
    train(table, eb.optimizers.SGD(1.0), [2, 2])
    assert contents(table) == {2: [-2]}


@pytest.mark.parametrize("way", WAYS[:2])
def test_tables_and_slots_by_name(way):
    """They were listed in the other order."""
    model = compiled(two_tables(["items", "users"]), eb.optimizers.SGD(1.0, 0.5))
    load_fixture(model, FIXTURES / "order", way)
    assert_array_equal(step(model, {"u": ONE, "i": ONE}, 0.0), [[1.5, 3]])


def test_a_model_with_masks():
    model = keras.saving.load_model(FIXTURES / "masks.keras")
    assert_array_equal(model(np.array([[1, 3, 0]])), [[5, 6]])
