"""`softmax_loss` on every path and kind of table, beside the reference."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support import layer_kinds
from tests.support import retrieval as reference
from tests.support.problems import assert_close, dense, on_path
from tf_embeddingbag._backends.portable import scans


def problem(seed, batch, rows, width, dtype=np.float32):
    rng = np.random.default_rng(seed)
    queries, table = (rng.normal(size=[n, width]) / width**0.25 for n in (batch, rows))
    upstream = rng.normal(size=batch)
    return queries.astype(dtype), rng.integers(0, rows, batch), table.astype(dtype), upstream


def differentiate(queries, targets, table, upstream, path="native", weight=None, **options):
    weight = table if weight is None else weight

    def run(queries, targets):
        with tf.GradientTape() as tape:
            tape.watch([queries, weight])
            losses = eb.softmax_loss(queries, targets, table, **options)
        return losses, *tape.gradient(losses, [queries, weight], tf.cast(upstream, losses.dtype))

    return on_path(path, run)(tf.constant(queries), tf.constant(targets))


def assert_all_close(found, expected):
    for own, theirs in zip(found, expected, strict=True):
        assert_close(own, theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_around_every_tile_and_block(dtype):
    sizes = [(1, 1, 1), (3, 47, 5), (33, 49, 16), (129, 130, 33), (5, 2100, 3), (2100, 7, 13)]
    for seed, size in enumerate([*sizes, (20, 50, 257), (9, 30, 530)]):
        queries, targets, table, upstream = problem(seed, *size, dtype)
        found = differentiate(queries, targets, tf.constant(table), upstream)
        assert_all_close(found, reference.softmax_loss(queries, targets, table, upstream))


@pytest.mark.parametrize("options", [{}, {"temperature": 0.25, "normalize": True}], ids=str)
def test_all_rows(path, options, monkeypatch):
    monkeypatch.setattr(scans, "BLOCK_ROWS", 8)
    queries, targets, table, upstream = problem(0, 6, 21, 4)
    queries[0] = table[3] = 0
    found = differentiate(queries, targets, tf.Variable(table), upstream, path, **options)
    assert_all_close(found, reference.softmax_loss(queries, targets, table, upstream, **options))


def drawn(rows, path="native", **options):
    """A query of zeros gives each draw a gradient of 1 / expected, over their sum."""
    table = tf.Variable(tf.eye(rows + 1, dtype=tf.float64))
    shares = np.append(options.get("frequencies", np.ones(rows)), 0)
    options["frequencies"], shares = shares, shares / shares.sum()
    loss, of_query, _ = differentiate(np.zeros([1, rows + 1]), [rows], table, [1], path, **options)
    counts = of_query[0, :-1] * np.exp(loss) * shares[:-1] * options["sampled"]
    return np.repeat(np.arange(rows), np.rint(counts).astype(int))


@pytest.mark.parametrize("in_batch", [False, True])
def test_negatives_are_corrected_by_their_expected_counts(path, in_batch):
    queries, targets, table, upstream = problem(1, 7, 9, 4, np.float64)
    frequencies = np.array([3, 1, 0.5, 8, 2, 2, 1, 4, 6])
    options = {"sampled": 12, "frequencies": frequencies, "seed": 5}
    negatives = drawn(9, path, **options)
    assert len(negatives) == 12
    assert set(negatives) & set(targets)
    negatives = np.append(negatives, targets) if in_batch else negatives
    expected = (12 + 6 * in_batch) * frequencies[negatives] / frequencies.sum()
    found = differentiate(
        queries, targets, tf.Variable(table), upstream, path, in_batch=in_batch, **options
    )
    assert_all_close(
        found, reference.softmax_loss(queries, targets, table, upstream, negatives, expected)
    )


def test_in_batch_alone_takes_rows_to_be_equally_frequent(path):
    queries, targets, table, upstream = problem(2, 9, 6, 3)
    found = differentiate(queries, targets, tf.Variable(table), upstream, path, in_batch=True)
    assert_all_close(
        found, reference.softmax_loss(queries, targets, table, upstream, targets, 8 / 6)
    )


def test_draws_follow_the_frequencies():
    counts = np.bincount(drawn(4, sampled=40_000, frequencies=[1, 0, 3, 4], seed=0))
    assert counts[1] == 0
    np.testing.assert_allclose(counts / 40_000, [1 / 8, 0, 3 / 8, 4 / 8], atol=0.01)


@pytest.mark.parametrize("frequencies", [None, np.arange(1, 31)], ids=["uniform", "by frequency"])
def test_the_mean_of_sampled_gradients_approaches_the_full_one(frequencies):
    queries, targets, table, upstream = problem(3, 4, 30, 3)
    full = reference.softmax_loss(queries, targets, table, upstream)[2]
    options = {"sampled": 4000, "frequencies": frequencies}
    variable = tf.Variable(table)
    run = tf.function(
        lambda s: differentiate(queries, targets, variable, upstream, seed=s, **options)
    )
    each = [dense(run(tf.constant(seed))[2]) for seed in range(400)]
    first, mean = (np.linalg.norm(np.mean(own, axis=0) - full) for own in (each[:1], each))
    assert mean < min(first / 8, 0.01 * np.linalg.norm(full))


def test_what_a_seed_draws():
    queries, targets, table, _ = problem(4, 3, 1000, 2)

    def twice(seed):
        run = tf.function(lambda: eb.softmax_loss(queries, targets, table, sampled=5, seed=seed))
        return run().numpy().tolist(), run().numpy().tolist()

    first, again = twice(1)
    assert first == again != twice(2)[0]
    assert all(np.not_equal(*twice(None)))
    first, second = twice(keras.random.SeedGenerator(1))
    assert first != second == twice(keras.random.SeedGenerator(1))[1]


@pytest.mark.parametrize("traced", [False, True])
def test_one_lazy_update_serves_the_loss_and_a_lookup(traced):
    queries, targets, rows, _ = problem(5, 4, 500, 3)
    history = np.array([[1, 2], [3, 3], [4, 1], [targets[0], 5]])
    table, optimizer = tf.Variable(rows), eb.optimizers.Adagrad(0.5)
    optimizer.build([table])

    def gradient():
        with tf.GradientTape() as tape:
            user = eb.embedding_bag(history, table) + queries
            losses = eb.softmax_loss(user, targets, table, sampled=20, in_batch=True, seed=0)
        return tape.gradient(losses, table)

    slices = gradient()
    assert len(slices.indices) == len(set(slices.indices.numpy())) <= 8 + 4 + 20
    step = tf.function(lambda: optimizer.apply([gradient()], [table]))
    (step if traced else step.python_function)()
    grad = dense(slices)
    np.testing.assert_allclose(table, rows - 0.5 * grad / np.sqrt(0.1 + grad**2), atol=1e-5)
    if traced:
        kinds = [op.type for op in step.get_concrete_function().graph.get_operations()]
        assert [kind for kind in kinds if "Update" in kind] == ["ResourceSharedBagUpdate"]


@pytest.mark.parametrize("kind", ["bag", "quantized", "sharded", "dynamic", "table"])
def test_every_kind_of_table(kind):
    queries, targets, _, upstream = problem(6, 4, 5, 2)
    layer = getattr(layer := layer_kinds.make(kind), "inner", layer)
    losses, of_queries, of_table = reference.softmax_loss(
        queries, targets, layer_kinds.ROWS, upstream
    )
    weights = layer.trainable_weights
    found = differentiate(queries, targets, layer, upstream, weight=[w.value for w in weights])
    assert_all_close(found[:2], [losses, of_queries])
    if weights:
        eb.optimizers.SGD(1.0).apply(found[2], weights)
        rows = layer(np.arange(5)[:, None])
        np.testing.assert_allclose(np.reshape(rows, [5, 2]), layer_kinds.ROWS - of_table, atol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_a_16_bit_table_is_scored_in_float32(dtype):
    queries, targets, table, upstream = problem(7, 4, 9, 3)
    table = tf.cast(table, dtype)
    losses = eb.softmax_loss(queries, targets, table)
    assert losses.dtype == tf.float32
    assert_close(losses, reference.softmax_loss(queries, targets, dense(table), upstream)[0])


@pytest.mark.parametrize("in_batch", [False, True])
def test_padding_is_neither_a_target_nor_a_negative(path, in_batch):
    queries, _, table, upstream = problem(8, 5, 7, 3)
    targets, kept = np.array([3, 0, 6, -1, 2]), [0, 2, 4]
    table[0] = queries[1] = np.nan
    layer = eb.EmbeddingBag(7, 3, mask_zero=True, padding_index=-1, weights=table)
    weight = layer.embeddings.value
    losses, of_queries, of_table = differentiate(
        queries, targets, layer, upstream, path, weight, in_batch=in_batch
    )
    own = targets[kept] - 1
    negatives = (own, 2 / 7) if in_batch else ()
    expected = reference.softmax_loss(queries[kept], own, table[1:], upstream[kept], *negatives)
    assert_all_close([tf.gather(losses, kept), tf.gather(of_queries, kept)], expected[:2])
    np.testing.assert_allclose(dense(of_table), np.pad(expected[2], [[1, 0], [0, 0]]), atol=1e-5)
    assert not np.any(tf.gather(losses, [1, 3]))
    assert not np.any(tf.gather(of_queries, [1, 3]))


def test_the_query_of_padding_reaches_no_gradient():
    layer, temperature = eb.EmbeddingBag(3, 1, padding_index=-1), tf.Variable(1.0)
    options = {"weight": temperature, "temperature": temperature, "normalize": True}
    found = differentiate([[np.nan], [1.0]], [-1, 2], layer, [1, 1], **options)
    assert all(np.isfinite(own).all() for own in found)


def test_a_table_of_unknown_rank(path):
    def loss(table):
        return eb.softmax_loss([[1.0]], [0], table, normalize=True, sampled=1, seed=np.arange(2))

    assert tf.function(on_path(path, loss), [tf.TensorSpec(None)])(tf.ones([1, 1])) == [0]


def test_a_layers_max_norm_and_skipping_apply():
    queries, targets, table, upstream = problem(9, 3, 6, 4)
    layer = eb.EmbeddingBag(6, 4, max_norm=1.0, out_of_range="skip", weights=table)
    clipped = table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1)
    expected = reference.softmax_loss(queries, targets, clipped, upstream)[0] * [1, 1, 0]
    assert_close(eb.softmax_loss(queries, [*targets[:2], 99], layer), expected)


def test_a_dynamic_table_draws_from_its_keys_and_counts_only_targets():
    table = eb.DynamicTable(2, "zeros", devices=["CPU:0"] * 2, evict="frequency")
    assert eb.softmax_loss([[1.0, 0.0]], [5], table, sampled=3).numpy().tolist() == [0]
    table.upsert(keys := [-1, 2**50, 7, 8], np.zeros([4, 2]))
    before = dict(zip(*(own.numpy() for own in table.storage.export()[::2]), strict=True))
    weight = table.anchor.value
    _, _, of_table = found = differentiate([[1.0, 0]], [7], table, [1], weight=weight, sampled=4000)
    np.testing.assert_allclose(found[0], np.log(4), atol=0.03)
    assert set(of_table.indices.numpy()) == set(keys)
    after = dict(zip(*(own.numpy() for own in table.storage.export()[::2]), strict=True))
    assert [key for key in keys if after[key] != before[key]] == [7]


def test_outer_axes_and_empty_batches(path):
    queries, targets, table, upstream = problem(10, 6, 5, 3)
    run = on_path(path, lambda *given, **options: eb.softmax_loss(*given, table, **options))
    expected = reference.softmax_loss(queries, targets, table, upstream)[0].reshape(2, 3)
    assert_close(run(queries.reshape(2, 3, 3), targets.reshape(2, 3)), expected)
    for options in ({}, {"sampled": 2, "in_batch": True}):
        found = differentiate(queries[:0], targets[:0], tf.constant(table), [], path, **options)
        assert [own.shape for own in found] == [[0], [0, 3], [5, 3]]
        assert not np.any(found[2])


def test_a_target_without_rivals_has_no_loss(path):
    queries, _, table, upstream = problem(11, 3, 5, 2)
    found = differentiate(queries, [2, 2, 2], tf.constant(table), upstream, path, in_batch=True)
    assert not any(map(np.any, found))


def test_extreme_scores_and_nan(path):
    table = tf.constant([[1e4], [-1e4], [0.0]])
    losses, of_queries, _ = differentiate([[1.0], [1], [np.nan]], [0, 1, 0], table, [1] * 3, path)
    np.testing.assert_array_equal(losses, [0, 2e4, np.nan])
    np.testing.assert_array_equal(of_queries, [[0], [2e4], [np.nan]])
    spoilt = tf.constant([[1.0], [np.nan], [2.0]])
    assert np.isnan(differentiate([[1.0], [-1]], [0, 2], spoilt, [1, 1], path)[0]).all()


def test_a_temperature_can_be_trained_and_derivatives_go_further():
    queries, targets, table, _ = problem(12, 3, 5, 2, np.float64)
    queries, table, temperature = map(tf.constant, (queries, table, np.float64(0.7)))

    def stock(queries, targets, table, temperature):
        odds = tf.nn.log_softmax(queries @ tf.transpose(table) / temperature)
        return -tf.gather(odds, targets, batch_dims=1)

    def derivatives(loss):
        sources = [queries, table, temperature]
        with tf.autodiff.ForwardAccumulator(queries, tf.sin(queries)) as forward:
            tangent = forward.jvp(loss(queries, targets, table, temperature=temperature))
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                losses = tf.square(loss(queries, targets, table, temperature=temperature))
            firsts = inner.gradient(losses, sources)
            penalty = sum(tf.reduce_sum(tf.sin(own)) for own in firsts)
        return tangent, *firsts, *outer.gradient(penalty, sources)

    assert_all_close(derivatives(eb.softmax_loss), map(dense, derivatives(stock)))


def test_sizes_that_are_unknown_while_tracing():
    queries, targets, table, upstream = problem(13, 4, 6, 3)
    frequencies = np.arange(1.0, 7)
    specs = [
        tf.TensorSpec([None] * x.ndim, x.dtype) for x in (queries, targets, table, frequencies)
    ]
    expected = reference.softmax_loss(queries, targets, table, upstream, targets, (targets + 1) / 7)
    for path in ("native", "portable"):
        loss = on_path(path, lambda *x: eb.softmax_loss(*x[:3], in_batch=True, frequencies=x[3]))
        run = tf.function(loss, specs)
        assert_close(run(queries, targets, table, frequencies), expected[0])
        for given, cause in [
            ((targets[:3], table, frequencies), "an id for each query"),
            ((targets, table, frequencies[:5]), "a number for each row"),
            ((targets, table, -frequencies), "not negative"),
        ]:
            with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
                run(queries, *given)


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_outside_the_table(path, target):
    run = on_path(path, lambda targets: eb.softmax_loss(tf.ones([2, 2]), targets, tf.ones([3, 2])))
    with pytest.raises(tf.errors.InvalidArgumentError, match="A target is outside the table"):
        run(tf.constant([0, target]))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sampled": 0}, "sampled must be a positive integer"),
        ({"sampled": 2.5}, "sampled must be a positive integer"),
        ({"temperature": 0}, "temperature must be a positive"),
        ({"temperature": np.nan}, "temperature must be a positive"),
        ({"temperature": tf.Variable(0.0)}, "temperature must be positive"),
        ({"frequencies": [1, 1, 1]}, "Pass sampled or in_batch"),
        ({"sampled": 1, "frequencies": [1, 1]}, "a number for each row"),
        ({"sampled": 1, "frequencies": [[1, 1, 1]]}, "must be a vector"),
        ({"sampled": 1, "frequencies": [1, -1, 1]}, "not negative"),
        ({"sampled": 1, "frequencies": [1, np.nan, 1]}, "finite"),
        ({"sampled": 1, "frequencies": [0, 0, 0]}, "not all zero"),
        ({"sampled": 1, "frequencies": [1], "table": eb.DynamicTable(2)}, "dynamic table lacks"),
        ({"sampled": 1, "seed": 0.5}, "seed must be"),
        ({"queries": [[1.0, 2.0, 3.0]]}, "the table's width, 2"),
        ({"queries": np.int64([[1, 2]])}, "queries must be one of float32"),
        ({"targets": [[0]]}, "an id for each query"),
        ({"targets": np.float32([0])}, "targets: indices must be integers"),
        ({"table": keras.layers.Embedding(3, 2)}, "Embedding's `embeddings`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(changes, cause):
    arguments = {"queries": [[1.0, 2.0]], "targets": [0], "table": tf.ones([3, 2])} | changes
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=cause):
        eb.softmax_loss(**arguments)
