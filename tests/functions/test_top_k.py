"""`top_k` on every path and kind of table, beside the reference.

Small whole numbers make every score exact and many of them equal, so ids must match to the last.
"""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support import layer_kinds
from tests.support import retrieval as reference
from tests.support.problems import DTYPES, assert_close, on_path, seeds
from tf_embeddingbag._backends.portable import scans


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(scans, "BLOCK_ROWS", 16)


def problem(seed, batch, rows, width):
    rng = np.random.default_rng(seed)
    queries, table = (np.float32(rng.integers(-3, 4, [n, width])) for n in (batch, rows))
    exclude = [rng.integers(-2, rows + 2, rng.integers(0, 9)).tolist() for _ in range(batch)]
    return queries, table, exclude


def ragged(bags):
    return tf.ragged.constant(bags, tf.int64, ragged_rank=1)


def assert_same(found, expected):
    assert found[1].dtype == tf.int64
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_sizes_around_every_tile_and_block(dtype):
    sizes = [(1, 1, 1, 1), (8, 49, 5, 60), (9, 47, 16, 3), (130, 97, 33, 7), (9, 50, 530, 2)]
    for seed, (*size, k) in enumerate([*sizes, (2, 9000, 3, 40), (35, 9000, 2, 40)]):
        queries, table, exclude = problem(seed, *size)
        found = eb.top_k(queries, tf.Variable(tf.cast(table, dtype)), k, exclude=ragged(exclude))
        assert found[0].dtype == (tf.float64 if dtype == tf.float64 else tf.float32)
        assert_same(found, reference.top_k(queries, table, k, exclude))


@pytest.mark.parametrize(("rows", "k"), [(0, 2), (5, 8), (50, 4), (50, 20)])
def test_every_path(path, rows, k):
    queries, table, exclude = problem(rows, 6, rows, 3)
    queries[0] = 0
    run = on_path(path, lambda queries, bags: eb.top_k(queries, table, k, exclude=bags))
    assert_same(run(queries, ragged(exclude)), reference.top_k(queries, table, k, exclude))


@pytest.mark.parametrize("batch", [1, 9])
def test_rows_that_only_get_better_or_are_all_alike(batch):
    queries = np.ones([batch, 1], np.float32)
    for table in (np.arange(9000.0), np.zeros(9000)):
        found = eb.top_k(queries, np.float32(table[:, None]), 5)
        assert_same(found, reference.top_k(queries, table[:, None], 5))


@pytest.mark.parametrize("batch", [2, 9])
def test_unit_length_and_max_norm(path, batch):
    rng = np.random.default_rng(0)
    queries, table = np.float32(rng.normal(size=[batch, 19])), np.float32(rng.normal(size=[40, 19]))
    table[3] = 0
    layer = eb.EmbeddingBag(40, 19, max_norm=4.0, weights=table)
    clipped = table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True) / 4, 1)
    for normalize in (False, True):
        scores, ids = on_path(path, eb.top_k)(queries, layer, 40, normalize=normalize)
        expected = reference.top_k(queries, clipped, 40, normalize=normalize)
        assert_close(scores, expected[0])
        np.testing.assert_array_equal(ids, expected[1])


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_quantized_rows(path, mode):
    sizes = [(1, 1), (3, 17), (9, 33), (2, 64), (9, 301), (9, 1)] if path == "native" else [(3, 17)]
    for seed in seeds(len(sizes)):
        rng, (batch, width) = np.random.default_rng(seed), sizes[seed]
        layer = eb.EmbeddingBag(60, width, weights=rng.normal(1, size=[60, width]))
        layer.quantize(mode)
        queries = np.float32(rng.normal(size=[batch, width]))
        for normalize in (False, True)[: 1 + (width > 1)]:  # Or all would tie, but for rounding.
            scores, ids = on_path(path, eb.top_k)(queries, layer, 5, normalize=normalize)
            expected = reference.top_k(queries, layer.dequantized_embeddings(), 5, None, normalize)
            assert_close(scores, expected[0])
            np.testing.assert_array_equal(ids, expected[1])


@pytest.mark.parametrize("servers", [1, 3])
def test_padding_is_never_returned(path, servers):
    queries, table, exclude = problem(1, 5, 20, 2)
    with layer_kinds.on_servers(servers):
        layer = eb.EmbeddingBag(20, 2, mask_zero=True, padding_index=11, weights=table)
    run = on_path(path, lambda queries, bags: eb.top_k(queries, layer, 19, exclude=bags))
    expected = reference.top_k(queries, table, 19, [[0, 11, *bag] for bag in exclude])
    assert_same(run(queries, ragged(exclude)), expected)


@pytest.mark.parametrize(("batch", "shards"), [(2, 1), (9, 1), (9, 3)])
def test_a_dynamic_table_returns_keys_and_the_smaller_wins_a_tie(batch, shards):
    queries, rows, _ = problem(2, batch, 300, 2)
    keys = np.append(np.random.default_rng(0).integers(-(2**63), 2**63, 298), [-1, -(2**63)])
    table = eb.DynamicTable(2, devices=["CPU:0"] * shards)
    assert_same(eb.top_k(queries, table, 2), reference.top_k(queries, rows[:0], 2))
    table.upsert(keys, rows)
    exclude = keys[: 2 * batch].reshape(batch, 2)
    for k in (10, 301):
        expected = reference.top_k(queries, rows, k, exclude, keys=keys)
        assert_same(eb.top_k(queries, table, k, exclude=exclude), expected)
    with eb.portable(), pytest.raises(NotImplementedError, match="no form in stock ops"):
        eb.top_k(queries, table, 1)


def test_string_keys_are_excluded_by_name():
    layer = eb.DynamicEmbedding(1, key_dtype="string", padding_index="")
    layer.table.upsert(["a", "b", "c", ""], [[1.0], [2.0], [3.0], [4.0]])
    scores, keys = tf.function(eb.top_k)([[1.0]], layer, 2, exclude=[["b"]])
    assert scores.numpy().tolist() == layer.table.lookup(keys)[..., 0].numpy().tolist() == [[3, 1]]


def test_every_form_of_exclude_and_outer_axes():
    queries, table, exclude = problem(3, 6, 12, 3)
    expected, bags = reference.top_k(queries, table, 4, exclude), ragged(exclude)
    for form in (exclude, bags.to_sparse(), bags.to_tensor(-1), tf.cast(bags, tf.int32)):
        assert_same(eb.top_k(queries, table, 4, exclude=form), expected)
    nested = tf.RaggedTensor.from_uniform_row_length(bags, 3)
    found = eb.top_k(queries.reshape(2, 3, 3), table, 4, exclude=nested)
    assert_same(found, [own.reshape(2, 3, 4) for own in expected])
    uneven = tf.RaggedTensor.from_row_lengths(bags, [4, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="a bag for each query"):
        eb.top_k(queries.reshape(2, 3, 3), table, 4, exclude=uneven)
    assert_same(eb.top_k(queries[1], table, 4, exclude=exclude[1]), [own[1] for own in expected])


def test_an_empty_batch(path):
    run = on_path(path, lambda queries, bags: eb.top_k(queries, tf.ones([40, 2]), 3, exclude=bags))
    assert [own.shape for own in run(tf.ones([0, 2]), tf.ones([0, 4], tf.int64))] == [[0, 3]] * 2
    assert eb.top_k([], tf.ones([4, 2]), 3, exclude=[])[1].shape == [0, 3]


@pytest.mark.parametrize("copies", [1, 5])
def test_nan_is_left_out_and_infinity_is_a_score(path, copies):
    table = tf.constant([[1.0], [np.nan], [np.inf], [-np.inf], [2.0]])
    scores, ids = on_path(path, eb.top_k)(tf.constant([[1.0], [np.nan]] * copies), table, 4)
    assert ids.numpy().tolist() == [[2, 4, 0, -1], [-1] * 4] * copies
    assert scores.numpy().tolist() == [[np.inf, 2, 1, -np.inf], [-np.inf] * 4] * copies


@pytest.mark.parametrize("path", ["native", "portable"])
def test_unknown_sizes_and_no_gradient(path):
    queries, table, exclude = problem(4, 3, 40, 2)
    specs = [tf.TensorSpec([None, None])] * 2 + [tf.RaggedTensorSpec([None, None], tf.int64)]
    run = tf.function(on_path(path, lambda *x: eb.top_k(*x[:2], 3, exclude=x[2])), specs)
    assert_same(run(queries, table, ragged(exclude)), reference.top_k(queries, table, 3, exclude))
    with pytest.raises(tf.errors.InvalidArgumentError, match="a bag for each query"):
        run(queries, table, ragged(exclude[:2]))
    sources = [tf.Variable(queries), tf.Variable(table)]
    with tf.GradientTape() as tape:
        scores, _ = on_path(path, eb.top_k)(*sources, 3)
    assert tape.gradient(scores, sources) == [None, None]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"k": 0}, "k must be a positive integer"),
        ({"k": 2**31}, "k can be at most"),
        ({"queries": [[1.0]]}, "the table's width, 2"),
        ({"queries": 1.0}, "the table's width, 2"),
        ({"queries": [[1.0, 2.0], [1.0]]}, "queries must be dense"),
        ({"table": tf.ones([3])}, r"must be \[rows, width\]"),
        ({"exclude": [[1], [2]]}, "exclude: Expected a bag for each query"),
        ({"exclude": [1]}, "exclude: Expected a bag for each query"),
        ({"exclude": np.float32([[1]])}, "exclude: indices must be integers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        eb.top_k(**{"queries": [[1.0, 2.0]], "table": tf.ones([3, 2]), "k": 1} | changes)
