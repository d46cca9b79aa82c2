"""A dynamic table as a map: its methods, its keys and its first values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, random_keys
from tests.support.problems import DTYPES
from tests.support.processes import run_python
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.picks_devices


@pytest.mark.parametrize(("shards", "dtype"), list(zip([1, 2, 3, 1], DTYPES, strict=True)))
def test_random_edits_agree_with_a_dict(shards, dtype):
    rng = np.random.default_rng(shards)
    table, expected = make_table(3, -1.0, shards, dtype=dtype), {}
    universe = np.concatenate([random_keys(rng, 6000), np.arange(1, 3000) << 48])
    for step in range(40):
        keys = rng.choice(universe, rng.choice([0, 1, 50, 5000]))
        if step == 25:
            table.clear()
            expected.clear()
        elif rng.random() < 0.4:
            table.remove(keys)
            expected = {key: expected[key] for key in set(expected) - set(keys.tolist())}
        else:
            values = rng.integers(0, 100, [len(keys), 3])
            table.upsert(keys, values)
            expected.update(zip(keys.tolist(), values.tolist(), strict=True))
        values, exists = table.lookup(universe, return_exists=True)
        assert values.dtype == dtype
        assert_array_equal(exists, [key in expected for key in universe.tolist()])
        rows = [expected.get(key, [-1] * 3) for key in universe.tolist()]
        assert_array_equal(tf.cast(values, tf.int32), rows)
    assert contents(table) == expected


def test_growth_onto_huge_pages_keeps_every_row():
    table, keys = make_table(4), random_keys(np.random.default_rng(0), 1_500_000)
    values = np.arange(len(keys), dtype=np.float32)[:, None] + np.arange(4, dtype=np.float32)
    for batch in np.array_split(np.arange(len(keys)), 30):
        table.upsert(keys[batch], values[batch])
    assert_array_equal(table.lookup(keys), values)


@pytest.mark.parametrize("shards", [1, 3])
def test_the_methods_run_in_order_in_a_function(shards):
    table = make_table(shards=shards)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64), tf.TensorSpec(None)])
    def run(keys, values):
        before = table.size()
        table.upsert(keys, values)
        rows = table.lookup(keys)
        assert rows.shape.as_list() == [None, None, 2]
        table.remove(keys[0])
        return before, rows, table.size(), table.export()[0]

    before, rows, after, keys = run([[1], [2]], [[[1, 2]], [[3, 4]]])
    assert (before, after, keys) == (0, 1, [2])
    assert_array_equal(rows, [[[1, 2]], [[3, 4]]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="a row for each key"):
        run([[1], [2]], [[1, 2, 3, 4]])
    assert contents(table) == {2: [3, 4]}


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation", "reach"),
    [
        ("uniform", 0, 0.05 / 3**0.5, 0.05),
        (keras.initializers.RandomNormal(1, 2), 1, 2, np.inf),
        (keras.initializers.TruncatedNormal(-1, 0.5), -1, 0.5 * 0.8796, 1),
        (tf.random_uniform_initializer(2, 4), 3, 1 / 3**0.5, 1),
        (tf.compat.v1.truncated_normal_initializer(), 0, 0.8796, 2),
    ],
)
def test_first_values_follow_the_distribution(initializer, mean, deviation, reach):
    values = make_table(8, initializer).lookup(np.arange(20_000)).numpy()
    assert_allclose(values.mean(axis=0), mean, atol=0.03 * deviation)
    assert_allclose(values.std(axis=0), deviation, rtol=0.03)
    assert np.abs(values - mean).max() <= np.float32(reach)
    neighbours = np.hstack([values[:-1], values[1:]])
    assert_allclose(np.corrcoef(neighbours.T), np.eye(16), atol=0.04)


def test_first_values_depend_on_the_seed_and_the_key_alone():
    table = make_table(3, "random_normal", seed=1)
    first, again = table.lookup([5, 5, 6]), table.lookup([5, 5, 6])
    assert_array_equal([first[1], again[0], again[1]], [first[0]] * 3)
    assert table.size() == 0
    seeded = keras.initializers.RandomNormal(seed=1)
    assert_array_equal(make_table(3, seeded, shards=3).lookup([6, 5]), first[:0:-1])
    assert np.all(make_table(3, "random_normal", seed=2).lookup([5]) != first[0])
    assert np.all(eb.DynamicTable(3).lookup([5]) != eb.DynamicTable(3).lookup([5]))
    assert_array_equal(make_table(3, "random_normal", unseen="zeros").lookup(5), [0, 0, 0])
    assert_array_equal(make_table(2, [0.1, 2], dtype="float64").lookup([9]), [[0.1, 2]])


def scramble(bits):
    bits %= 2**64
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


def test_the_generator_and_the_hashes_are_as_documented():
    """Stored tables depend on them. This is docs/formats.md in Python."""

    def uniform(bits):
        return (bits % 2**32 + 0.5) / 2**32

    def normal(bits):
        return np.sqrt(-2 * np.log(uniform(bits))) * np.cos(2 * np.pi * uniform(bits >> 32))

    def truncated(bits):
        return normal(bits) if abs(normal(bits)) <= 2 else truncated(scramble(bits))

    keys = random_keys(np.random.default_rng(0), 50).tolist()
    starts = [scramble(scramble(-7) ^ key) for key in keys]
    bits = [[scramble(start + c * 0x9E3779B97F4A7C15) for c in (1, 2)] for start in starts]
    for kind, draw in [
        ("RandomUniform", uniform),
        ("RandomNormal", normal),
        ("TruncatedNormal", truncated),
    ]:
        table = make_table(2, getattr(keras.initializers, kind)(0, 1), seed=-7, dtype="float64")
        assert_allclose(table.lookup(keys), [list(map(draw, row)) for row in bits], rtol=1e-9)

    parts = [(scramble(key) >> 32) * 120 >> 32 for key in keys]
    assert_array_equal(ops.unique_keys(keys, 120).shard_sizes, np.bincount(parts, minlength=120))
    strings = make_table(1, key_dtype="string")
    strings.upsert(["Hello"], [[1]])
    assert contents(strings) == {15404698994557526151 - 2**64: [1]}


@pytest.mark.parametrize("shards", [1, 2])
def test_string_and_int32_keys(shards):
    strings, copy = (make_table(1, shards=shards, key_dtype=tf.string) for _ in range(2))
    strings.upsert(["a", "", "né"], [[1], [2], [4]])
    copy.upsert(*strings.export())
    assert_array_equal(copy.lookup(np.array([["né", "b"]])), [[[4], [0]]])
    bags = [["a", "", "né"], [""], []]
    assert_array_equal(eb.embedding_bag(bags, copy), [[7], [2], [0]])
    assert_array_equal(
        eb.embedding_bag(bags, copy, None, "mean", padding_index=""), [[2.5], [0], [0]]
    )

    small = make_table(1, shards=shards, key_dtype="int32")
    small.upsert([-(2**31)], [[1]])
    assert small.export()[0].dtype == tf.int32
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"int32.*2147483648"):
        small.upsert([3, 2**31], [[1], [2]])
    assert contents(small) == {-(2**31): [1]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be a positive integer"),
        ({"dim": 2**40}, "dim can be at most"),
        ({"initializer": "glorot_uniform"}, "constant, or uniform, normal or truncated normal"),
        ({"initializer": [1, 2, 3]}, "1 or 2 values"),
        ({"key_dtype": "float32"}, "key_dtype must be one of int64, int32, string"),
        ({"dtype": "int32"}, "dtype must be one of float32"),
        ({"devices": []}, "devices must be a list"),
        ({"devices": ["GPU:0"]}, "lives on the host"),
        ({"devices": ["CPU:0"] * 3, "max_size": 2}, "no room"),
        ({"evict": "random"}, "evict must be one of"),
        ({"expire_after": 0}, "expire_after must be a positive integer"),
        ({"admit_after": 256}, "admit_after can be at most 255"),
        ({"unseen": None}, "unseen must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        eb.DynamicTable(**{"dim": 2, **options})


def test_bad_arguments():
    table = make_table()
    with pytest.raises(TypeError, match="keys must be integers, not float32"):
        table.lookup(np.zeros(1, np.float32))
    with pytest.raises(TypeError, match="key_dtype='string'"):
        table.lookup(["a"])
    with pytest.raises(ValueError, match=r"Expected shape \(2, 2\), but found \(4,\)"):
        table.upsert([1, 2], [1.0, 2.0, 3.0, 4.0])
    with pytest.raises(NotImplementedError, match="jit_compile=False"):
        tf.function(table.lookup, jit_compile=True)(tf.constant([1]))


def test_the_raw_ops_check_their_inputs():
    table, variable = make_table(), tf.Variable(0.0)
    (handle,), anchor = table.storage.handles, tf.zeros([0, 2])
    step = {
        "learning_rate": 0.1,
        "earlier_steps": 0,
        "weight_decay": 0,
        "settings": [],
        "T": tf.float32,
    }
    attributes = table.storage.options.shard_attributes(0, 1) | {"shared_name": "bad"}
    for call, message in [
        (lambda: ops.dynamic_table_size(variable.handle), "not that of a living dynamic table"),
        (lambda: ops.dynamic_table_lookup(handle, [1], tf.zeros([0, 3]), []), "anchor must have"),
        (lambda: ops.dynamic_table_lookup(handle, [1], np.zeros([0, 2]), []), "holds float"),
        (
            lambda: ops.dynamic_embedding_bag(
                [handle], [[0]], [[0, 2]], [0.0], [1], [anchor], ragged=[True]
            ),
            "row_splits",
        ),
        (lambda: ops.dynamic_table_edit(handle, [1, 2], [[1.0, 2.0]], [], []), "a row for each"),
        (lambda: ops.dynamic_table_count(handle, [1, 2], [1]), "an element for each key"),
        (lambda: ops.dynamic_table_update(handle, [1], [[1.0]], [], rule="sgd", **step), "shape"),
        (
            lambda: ops.dynamic_table_update(handle, [1], [[1.0, 1]], [0], rule="sgd", **step),
            "slots",
        ),
        (lambda: ops.dynamic_table_save(handle, 3), "120 parts, not 3"),
        (lambda: ops.dynamic_table_restore(handle, [""] * 120), "cut short"),
        (lambda: ops.unique_keys([1], 121), "at most 120"),
        (lambda: ops.dynamic_table_handle(**attributes | {"shard": 1}), "below num_shards"),
        (lambda: ops.dynamic_table_handle(**attributes | {"initializer": "normal"}), "otherwise 2"),
    ]:
        with pytest.raises(tf.errors.OpError, match=message):
            call()
    assert table.size() == 0


RUNNING_OUT = """
import re, resource, numpy as np, tensorflow as tf, tf_embeddingbag as eb
table, batch = eb.DynamicTable(64), np.arange(50_000)
values = tf.constant(np.repeat(batch[:, None], 64, axis=1), tf.float32)
table.upsert(batch, values)
used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), -1))
try:
    for done in range(1, 100):
        table.upsert(batch + done * len(batch), values)
except tf.errors.ResourceExhaustedError:
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    assert table.size() == done * len(batch)
    assert all(np.all(table.lookup(batch + i * len(batch)) == values) for i in range(done))
    print("whole")
"""


@pytest.mark.one_version
def test_running_out_of_memory_leaves_the_table_whole():
    assert run_python("-c", RUNNING_OUT).stdout.strip() == "whole"
