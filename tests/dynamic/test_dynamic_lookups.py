"""Pooling from dynamic tables and from sharded ones, and the DynamicEmbedding layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table, model_of, random_keys, summed
from tests.support.problems import COMBINERS, Problem, T, assert_close, dense, seeds

pytestmark = pytest.mark.picks_devices


def check_as_keys(problem, shards, in_function=False):
    """Gives each row a key. A third of them stay unseen, and the problem takes their values."""
    rows, width = problem.table.shape
    keys = random_keys(np.random.default_rng(0), rows + 1)
    table = make_table(
        width, keras.initializers.RandomNormal(0, 1), shards, dtype=problem.table.dtype
    )
    table.upsert(keys[: rows * 2 // 3], problem.table[: rows * 2 // 3])
    problem.table = table.lookup(keys[:rows]).numpy()

    # The last key stands for whatever the problem leaves out.
    left_out = (problem.ids < 0) | (problem.ids >= rows)
    left_out |= problem.ids == problem.options.get("padding_index")
    ids = keys[np.where(left_out, rows, problem.ids)]
    options = {**problem.options, "padding_index": int(keys[rows]) if left_out.any() else None}

    def run(ids, weights):
        sources = [table.anchor] + ([] if weights is None else [weights])
        with tf.GradientTape() as tape:
            tape.watch(sources[1:])
            arranged = None if weights is None else problem.arrange(weights)
            output = eb.embedding_bag(problem.arrange(ids), table, arranged, **options)
        return [output, *tape.gradient(output, sources, tf.constant(problem.upstream))]

    weights = None if problem.weights is None else tf.constant(problem.weights)
    results = (tf.function(run) if in_function else run)(tf.constant(ids), weights)
    row_of = {key: row for row, key in enumerate(keys.tolist())}
    touched = [row_of[key] for key in results[1].indices.numpy().tolist()]
    assert sorted(touched) == np.unique(problem.ids[~left_out]).tolist()
    results[1] = tf.IndexedSlices(results[1].values, tf.constant(touched, tf.int64), [rows, width])
    for actual, expected in zip(results, problem.expected(), strict=False):
        assert_close(actual, expected)
    assert table.size() == rows * 2 // 3
    return results[0]


def test_random_lookups():
    for seed in seeds(90):
        if (problem := Problem.random(seed)).table.shape[1] > 0:
            check_as_keys(problem, shards=1 + seed % 3, in_function=seed % 5 == 0)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_a_large_batch_with_a_giant_bag_and_a_hot_key(combiner):
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(0, 30, 800), 9000]
    problem = Problem.make(rng, 4000, 5, lengths, combiner=combiner, padding_index=3)
    problem.ids[::3], problem.ids[1::11] = 7, 3
    check_as_keys(problem, shards=1)


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("width", [1, 5, 10])
def test_sparse_lookups_equal_numpy(shards, width):
    rng = np.random.default_rng(width)
    for combiner in ("sum", "mean", "sqrtn"):
        for weighted in (False, True):
            problem = Problem.make(
                rng, 13, width, rng.integers(0, 6, 10), tf.float32, weighted, combiner=combiner
            )
            problem.form = "sparse"
            assert_allclose(check_as_keys(problem, shards), problem.expected()[0], 1e-6, 1e-6)


@pytest.mark.parametrize("shards", [1, 2])
def test_lookup_has_a_gradient(shards):
    table = make_table(shards=shards)
    with tf.GradientTape() as tape:
        rows = table.lookup([[3, 1], [3, 0]])
    gradient = tape.gradient(rows, table.anchor, tf.reshape(T, [2, 2, 2]))
    gradient = tf.IndexedSlices(gradient.values, gradient.indices, [4, 2])
    assert_array_equal(dense(gradient), [[7, 8], [3, 4], [0, 0], [6, 8]])


def test_random_lookups_in_ranges_of_rows():
    for seed in seeds(30):
        check_in_ranges_of_rows(seed)


def check_in_ranges_of_rows(seed):
    problem = Problem.random(seed)
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(problem.table) + 1, 2))
    shards = [tf.Variable(part) for part in np.split(problem.table, cuts)]
    with tf.GradientTape() as tape:
        weights = None if problem.weights is None else problem.arrange(problem.weights)
        output = eb.embedding_bag(problem.arrange(problem.ids), shards, weights, **problem.options)
    gradients = tape.gradient(output, shards, tf.constant(problem.upstream))
    assert all(isinstance(gradient, tf.IndexedSlices) for gradient in gradients)
    gradient = tf.cast(np.concatenate([dense(gradient) for gradient in gradients]), output.dtype)
    for actual, expected in zip([output, gradient], problem.expected(), strict=False):
        assert_close(actual, expected)


def test_ranges_of_rows_refuse_bad_ids_and_work_under_xla():
    shards = [tf.Variable(T[:3]), tf.Variable(T[3:])]
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the table"):
        eb.embedding_bag([[0, 4]], shards)
    with pytest.raises(ValueError, match="one width and one type"):
        eb.embedding_bag([[0]], [shards[0], tf.zeros([1, 3])])
    compiled = tf.function(lambda ids: eb.embedding_bag(ids, shards), jit_compile=True)
    assert_array_equal(compiled(tf.constant([[0, 3]])), [[8, 10]])


def filled_layer(*arguments, **options):
    layer = eb.DynamicEmbedding(2, *arguments, initializer="zeros", **options)
    layer.table.upsert([0, 1, 2, tf.int64.min], T)
    return layer


def test_the_layer_pools_or_not():
    bags = tf.ragged.constant([[0, 1, 2], [], [tf.int64.min]], tf.int64)
    pooled = model_of(filled_layer("MEAN"), ragged=True)
    assert pooled.output.shape == (None, 2)
    assert_allclose(pooled.predict(bags, verbose=0), [[3, 4], [0, 0], [7, 8]])
    assert_allclose(
        model_of(filled_layer("max"), sparse=True)(bags.to_sparse()), [[5, 6], [0, 0], [7, 8]]
    )
    unpooled = model_of(filled_layer(padding_index=1), ragged=True)
    assert unpooled(bags).to_list() == [[[1, 2], [0, 0], [5, 6]], [], [[7, 8]]]
    assert_array_equal(filled_layer()([2, 0]), [[5, 6], [1, 2]])
    assert_array_equal(filled_layer("sum")([2, 0], pool=False), [[5, 6], [1, 2]])
    assert_array_equal(filled_layer("sum")([[2, 0]], [[1, 10]]), [[15, 26]])
    assert not pooled.layers[-1].supports_jit


def test_a_mask_hides_no_key_but_its_own():
    layer = filled_layer("mean")
    keys, mask = tf.constant([[tf.int64.min, 1, 77]]), tf.constant([[True, True, False]])
    weights = tf.constant([[1.0, 3.0, 5.0]])
    with tf.GradientTape() as tape:
        tape.watch(weights)
        output = layer(keys, weights, mask=mask)
    assert_allclose(output, [[4, 5]])
    gradient, weights_gradient = tape.gradient(output, [layer.table.anchor, weights])
    assert set(gradient.indices.numpy()) == {tf.int64.min, 1}
    assert_allclose(weights_gradient, [[1.5, -0.5, 0]])
    assert_array_equal(layer(keys, pool=False, mask=mask), [[[7, 8], [3, 4], [0, 0]]])


def test_strings_train_without_their_padding():
    layer = eb.DynamicEmbedding(1, "sum", initializer=0, key_dtype="string", padding_index="")
    model = model_of(layer, "string")
    model.compile(eb.optimizers.SGD(1.0), summed)
    model.fit(tf.constant([["to", "be", "to", ""]]), np.zeros([1, 1]), verbose=0)
    assert_array_equal(layer(["to", "be", ""], pool=False), [[-2], [-1], [0]])
    assert layer.table.size() == 2


def test_large_keys_under_mixed_precision():
    keys = [[16777216], [16777217], [4311744512]]
    layer = eb.DynamicEmbedding(1, "sum", dtype="mixed_float16")
    layer.table.upsert(np.ravel(keys), [[1], [2], [3]])
    output = model_of(layer)(np.array(keys))
    assert (output.dtype, layer.table.dtype) == (tf.float16, "float32")
    assert_array_equal(output, [[1], [2], [3]])
    assert len(contents(layer.table)) == 3


def test_what_the_layer_refuses():
    with pytest.raises(ValueError, match="embeddings_regularizer"):
        eb.DynamicEmbedding(2, embeddings_regularizer="l2")
    with pytest.raises(ValueError, match="pass max_size to it"):
        eb.DynamicEmbedding(table=make_table(), max_size=5)
    with pytest.raises(ValueError, match="output_dim is 3"):
        eb.DynamicEmbedding(3, table=make_table())
    with pytest.raises(TypeError, match='dtype="int64"'):
        model_of(eb.DynamicEmbedding(2), "float32")
    with pytest.raises(ValueError, match=r"ids\[:, None\]"):
        eb.DynamicEmbedding(2, "sum")([1, 2])
