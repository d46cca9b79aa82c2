"""Under a cap on memory, absurd sizes are refused at once, and a table survives running out.

It is a pytest file, which the ordinary run leaves out: the cap binds the whole process.
"""

import gc

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.stress import memory
from tf_embeddingbag._framework.library import ops

LARGEST = 2**31 - 1
TABLE = np.ones([3, 2], np.float32)
OUT_OF_MEMORY = "OOM|[Oo]ut of host memory|does not fit in memory"


def segments(count, ids=(0,)):
    return eb.sparse_segment_combine(TABLE, [0], np.array(ids), num_segments=count)


def sparse_ids(*shape):
    return tf.SparseTensor([[0] * len(shape)], [0], shape)


ABSURD = {
    "num_segments at the limit": (lambda: segments(LARGEST), OUT_OF_MEMORY),
    "num_segments": (lambda: segments(2**62), f"at most {LARGEST} segments"),
    "a segment id at the limit": (lambda: segments(None, [LARGEST - 1]), OUT_OF_MEMORY),
    "a segment id": (lambda: segments(None, [2**40]), "outside the segments"),
    "sparse bags at the limit": (
        lambda: eb.embedding_bag(sparse_ids(LARGEST, 1), TABLE),
        OUT_OF_MEMORY,
    ),
    "sparse bags": (
        lambda: eb.embedding_bag(sparse_ids(2**20, 2**20, 1), TABLE),
        f"at most {LARGEST} bags",
    ),
    "a drop-in's bags": (
        lambda: eb.embedding_lookup_sparse(
            TABLE, tf.SparseTensor([[2**40, 0]], [0], [2**41, 1]), None
        ),
        f"at most {LARGEST} bags",
    ),
    "empty bags at the limit": (
        lambda: eb.embedding_bag(tf.zeros([LARGEST, 0], tf.int64), TABLE),
        OUT_OF_MEMORY,
    ),
    "empty bags": (
        lambda: eb.embedding_bag(tf.zeros([2**31, 0], tf.int64), TABLE),
        f"at most {LARGEST} bags",
    ),
    "a table's rows": (
        lambda: eb.embedding_bag([[0]], tf.zeros([2**43 + 1, 0])),
        f"at most {2**43} rows",
    ),
    "an output": (
        lambda: eb.embedding_bag(tf.zeros([2**19, 0], tf.int64), tf.zeros([0, 2**43])),
        OUT_OF_MEMORY,
    ),
    "routes": (
        lambda: eb.routed_matmul(tf.zeros([1, 0]), tf.zeros([2**31, 0, 1]), [0]),
        f"at most {LARGEST} routes",
    ),
    "a routed output": (
        lambda: eb.routed_matmul(tf.zeros([1, 0]), tf.zeros([1, 0, 2**40]), [0]),
        OUT_OF_MEMORY,
    ),
    "a search's results": (
        lambda: eb.top_k(tf.zeros([64, 1]), tf.zeros([1, 1]), LARGEST),
        OUT_OF_MEMORY,
    ),
    "negatives": (
        lambda: eb.softmax_loss([[0.0]], [0], tf.zeros([1, 1]), sampled=LARGEST),
        OUT_OF_MEMORY,
    ),
    "a sum's dense axes": (
        lambda: eb.sparse_sum(
            eb.CooTensor(tf.zeros([0, 1], tf.int64), tf.zeros([0, 2**40]), [1, 2**40]), 0
        ),
        OUT_OF_MEMORY,
    ),
    "dim": (lambda: eb.DynamicTable(2**20 + 1), str(2**20)),
    "shards": (lambda: eb.DynamicTable(1, devices=["CPU:0"] * 121), "120"),
    "admit_after": (lambda: eb.DynamicTable(1, admit_after=256), "255"),
    "unseen rows": (lambda: eb.DynamicTable(2**20).lookup(np.arange(10**5)), OUT_OF_MEMORY),
}


@pytest.fixture(scope="module", autouse=True)
def _start_threads():
    """A thread's stack and heap would count against the cap."""
    eb.embedding_bag(np.zeros([10**4, 100], np.int64), TABLE)


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_size_is_refused_before_memory_is_touched(name):
    call, message = ABSURD[name]
    memory.reset_peak()
    before = memory.status("VmRSS")
    with memory.cap(1 << 30), pytest.raises((tf.errors.OpError, ValueError), match=message):
        call()
    assert memory.status("VmHWM") - before < 64 << 20


def until_enough(action, check):
    """Raises the cap until `action` fits, and calls `check` after each refusal."""
    gc.collect()  # Or an earlier test's table could be freed under the cap, and make room.
    for attempt in range(1, 200):
        try:
            with memory.cap(attempt * (16 << 20)):
                result = action()
        except tf.errors.ResourceExhaustedError:
            check()
        else:
            assert attempt > 1, "Memory never ran out."
            return result
    raise AssertionError("It never fitted.")


def filled_table(keys, dim=256):
    table = eb.DynamicTable(dim, "zeros")
    table.upsert(keys, tf.ones([len(keys), dim]))
    return table


def test_a_delta_that_does_not_fit_removes_nothing():
    old, new = np.arange(100), np.arange(100, 100_000)
    table = filled_table(old)
    rows, last = tf.ones([len(new), 256]), table.export_delta().stamp
    delta = eb.Delta(tf.constant(new), rows, tf.constant(old), "int64", 0, 2, follows=last)
    until_enough(
        lambda: table.apply_delta(delta),
        lambda: assert_array_equal(np.sort(table.export()[0]), old),
    )
    assert_array_equal(np.sort(table.export()[0]), new)


def test_a_step_that_does_not_fit_can_be_taken_again():
    old, new = np.arange(100), np.arange(50_000)
    table, optimizer = filled_table(old), eb.optimizers.SGD(1.0, momentum=0.5)
    gradient = tf.IndexedSlices(tf.ones([len(new), 256]), tf.constant(new))
    optimizer.build(table.trainable_variables)
    until_enough(
        lambda: optimizer.apply([gradient]),
        lambda: assert_array_equal(table.lookup(new)[:, 0], new < 100),
    )
    assert table.size() == len(new)
    assert_array_equal(table.lookup(new)[:, 0], (new < 100) - 1)


def test_saving_and_loading_that_do_not_fit():
    # In one part of a shard of 120, so that it is large enough for its memory to be recycled.
    def shard(name):
        return ops.dynamic_table_handle(
            0.0, shared_name=name, T=tf.float32, dim=256, initializer="constant", num_shards=120
        )

    unique = ops.unique_keys(np.arange(10_000_000), num_shards=120)
    keys, source, copy = unique.unique_keys[: unique.shard_sizes[0]], shard("source"), shard("copy")
    ops.dynamic_table_edit(source, keys, tf.ones([len(keys), 256]), [], [])

    def has_size(table, size):
        return lambda: assert_array_equal(ops.dynamic_table_size(table), size)

    parts = until_enough(lambda: ops.dynamic_table_save(source, 1), has_size(source, len(keys)))
    until_enough(lambda: ops.dynamic_table_restore(copy, parts), has_size(copy, 0))
    has_size(copy, len(keys))()
