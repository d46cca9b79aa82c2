"""Version 3 of a table, and a delta with strings and a shared row. Never regenerate these."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb

pytestmark = pytest.mark.every_version

FIXTURES = Path(__file__).parents[1] / "fixtures/0.2/strings"


def test_strings_statistics_a_shared_row_and_the_slots_of_a_generic_optimizer():
    """One step of Lion has met "be" twice, and "to", which was evicted, once."""
    table = eb.DynamicTable(1, "zeros", key_dtype="string", keep_strings=True, unseen="shared")
    tf.train.Checkpoint(table=table).read(str(FIXTURES / "table")).assert_consumed()
    assert [own.numpy().tolist() for own in table.export()] == [[b"be"], [[-1]]]
    assert table.stats() | {"bytes": 0} == {
        "keys": 1,
        "bytes": 0,
        "admitted": 2,
        "evicted": 1,
        "expired": 0,
        "unseen": 3,
    }
    assert (table.counts("be"), table.lookup("or")) == (2, [-1])

    lion = eb.optimizers.from_keras(keras.optimizers.Lion(1.0))
    lion.apply([tf.IndexedSlices([[0.0]], table.storage.export()[0])], [table.anchor])
    assert table.lookup("be") == [-2]  # By its momentum alone.
    table.apply_delta(FIXTURES / "delta.npz")
    assert [own.numpy().tolist() for own in table.export()] == [[b"not"], [[5]]]
    assert_array_equal(table.lookup("or"), [7])
