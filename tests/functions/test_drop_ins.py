"""The drop-ins against tf.nn, and the weights of TensorFlow Addons."""

import inspect
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table
from tests.support.problems import T, seeds

pytestmark = pytest.mark.simulated

NAMES = ["embedding_lookup_sparse", "safe_embedding_lookup_sparse"]


@pytest.mark.parametrize("name", NAMES)
def test_the_signatures_are_those_of_tf_nn(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (eb, tf.nn))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.filterwarnings("ignore:Converting sparse IndexedSlices")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.unsimulated
def test_values_shapes_and_gradients_equal_those_of_tf_nn(name):
    for seed in seeds(50):
        compare_with_tf_nn(name, seed)


def compare_with_tf_nn(name, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    is_safe, is_ragged = name.startswith("safe"), pick(False, False, True)
    table = rng.normal(size=[11, *pick([1], [5], [5], [2, 3])])
    shards = [pick(tf.Variable, tf.constant)(part) for part in np.array_split(table, pick(1, 1, 3))]
    present = rng.random([5, 4] if is_ragged else pick([5, 4], [4, 2, 3])) < pick(0.2, 0.7)
    present[0].flat[0], present[-1] = True, pick(False, False, True)
    ids = rng.integers(-2 if is_safe else 0, 11, present.sum()).astype(pick(np.int32, np.int64))
    weights = tf.constant(rng.choice([-0.3, 0, 0.5, 1, 2], len(ids)))
    is_weighted = pick(False, True)
    options = {"combiner": pick(None, "sum", "mean", "sqrtn"), "max_norm": pick(None, 1.5)}
    if is_safe:  # Without a default, tf.nn fails on a table of rank 3.
        options["default_id"] = pick(0, 7, *[None] * (table.ndim == 2))

    def arrange(flat):
        if is_ragged:
            return tf.RaggedTensor.from_row_lengths(flat, present.sum(axis=1), validate=False)
        return tf.SparseTensor(np.argwhere(present), flat, present.shape)

    def solve(module, ids, weights):
        with tf.GradientTape() as tape:
            tape.watch([shards, weights])
            arranged = ids.with_values(weights) if is_weighted else None
            output = getattr(module, name)(shards, ids, arranged, **options)
        upstream = tf.random.stateless_normal(tf.shape(output), [1, 2], dtype=tf.float64)
        gradients = tape.gradient(output, [*shards, *[weights] * is_weighted], upstream)
        return [output, *map(tf.convert_to_tensor, gradients)]

    inputs = (arrange(tf.constant(ids)), weights)
    for ours, theirs in zip(solve(eb, *inputs), solve(tf.nn, *inputs), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)

    if seed % 3 == 0:
        unknown = [None] * present.ndim
        spec = (tf.RaggedTensorSpec if is_ragged else tf.SparseTensorSpec)(unknown, ids.dtype)
        ours, theirs = (
            tf.function(
                lambda ids, module=module: getattr(module, name)(shards, ids, None, **options)
            )
            .get_concrete_function(spec)
            .output_shapes
            for module in (eb, tf.nn)
        )
        assert ours.as_list() == theirs.as_list()


@pytest.mark.parametrize("name", NAMES)
def test_keras_variables_and_dynamic_tables(name):
    ids = tf.ragged.constant([[0, 3], [], [1]], tf.int64).to_sparse()
    lookup = getattr(eb, name)
    table = make_table()
    table.upsert(np.arange(4) - 1, T)
    assert_array_equal(
        lookup(table, ids.with_values(ids.values - 1), None), [[4, 5], [0, 0], [3, 4]]
    )
    with eb.portable():
        assert_array_equal(lookup(keras.Variable(T), ids, None), [[4, 5], [0, 0], [3, 4]])
    assert_array_equal(lookup(keras.Variable(T), ids, None), [[4, 5], [0, 0], [3, 4]])


IDS = tf.ragged.constant([[0, 1], [], [2], []], tf.int64)
WEIGHTS = tf.cast(IDS, tf.float32) + 1
TABLE = tf.constant(T, tf.float32)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sizes", ["constant", "known", "unknown"])
@pytest.mark.parametrize(
    "ids",
    [IDS, tf.RaggedTensor.from_uniform_row_length(IDS.values, 1), IDS[None].to_sparse()],
    ids=["ragged", "uniform", "sparse"],
)
def test_static_shapes_equal_those_of_tf_nn(name, sizes, ids):
    is_ragged = isinstance(ids, tf.RaggedTensor)
    shape = ids.shape if sizes == "known" else [None] * ids.shape.rank
    spec = (tf.RaggedTensorSpec if is_ragged else tf.SparseTensorSpec)(shape, ids.dtype)

    def solve(module):
        def lookup(given):
            with tf.GradientTape() as tape:
                tape.watch(TABLE)
                output = getattr(module, name)(TABLE, ids if sizes == "constant" else given, None)
            return output, tf.convert_to_tensor(tape.gradient(output, TABLE))

        function = tf.function(lookup, autograph=False).get_concrete_function(spec)
        return function.output_shapes[0].as_list(), *function(ids)

    for ours, theirs in zip(solve(eb), solve(tf.nn), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.unsimulated
def test_the_safe_lookup_of_a_known_batch_compiles():
    lookup = tf.function(lambda ids: eb.safe_embedding_lookup_sparse(TABLE, ids), jit_compile=True)
    assert_array_equal(lookup(IDS), tf.nn.safe_embedding_lookup_sparse(TABLE, IDS))


@pytest.mark.unsimulated
def test_the_safe_lookup_of_a_known_batch_converts_for_litert():
    @tf.function(input_signature=[tf.TensorSpec([3], tf.int64)])
    def lookup(ids):
        with eb.portable():
            return eb.safe_embedding_lookup_sparse(TABLE, IDS.with_values(ids))

    functions = [lookup.get_concrete_function()]
    assert tf.lite.TFLiteConverter.from_concrete_functions(functions, tf.Module()).convert()


PLAIN, SAFE = NAMES
SHARDS = [TABLE[:2], tf.cast(TABLE[2:], tf.float64)]


@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        (PLAIN, (TABLE, IDS, WEIGHTS.to_sparse()), TypeError, "must be too, not a SparseTensor"),
        (PLAIN, (TABLE, IDS.to_sparse(), WEIGHTS), TypeError, "must be too, not a RaggedTensor"),
        (PLAIN, (TABLE, IDS, WEIGHTS[:, :1]), ValueError, "an entry for each id"),
        (PLAIN, (TABLE, IDS, WEIGHTS[:3]), ValueError, "an entry for each id"),
        (PLAIN, (TABLE, IDS.to_sparse(), WEIGHTS[:1].to_sparse()), ValueError, "for each id"),
        (PLAIN, (TABLE, IDS.to_sparse(), WEIGHTS[None].to_sparse()), ValueError, "for each id"),
        (PLAIN, (TABLE, IDS, WEIGHTS[None]), ValueError, "but the weights"),
        (PLAIN, (SHARDS, IDS, None), TypeError, "one type, but have float32, float64"),
        (PLAIN, ([], IDS, None), ValueError, "but are none"),
        (SAFE, (SHARDS, IDS, None), TypeError, "one type, but have float32, float64"),
        (SAFE, (SHARDS, IDS, WEIGHTS), ValueError, "but the table is float64"),
        (SAFE, (TABLE, IDS, tf.cast(WEIGHTS, tf.float64)), ValueError, "but the table is float32"),
        (SAFE, (TABLE, IDS, None, "max"), ValueError, "combiner must be one of"),
    ],
)
def test_errors_have_the_types_of_those_of_tf_nn(name, arguments, error, words):
    with pytest.raises(error):
        tf.function(lambda: getattr(tf.nn, name)(*arguments), autograph=False)()
    with pytest.raises(error, match=words):
        getattr(eb, name)(*arguments)


def test_what_the_drop_ins_refuse():
    ids = tf.ragged.constant([[0, 4]])
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"4 is outside the table's rows \[0, 4\)"
    ):
        eb.safe_embedding_lookup_sparse(T, ids)
    with pytest.raises(ValueError, match=r"shards of \[2, 2\] rows here, but these have \[1, 3\]"):
        eb.embedding_lookup_sparse([T[:1], T[1:]], ids, None)
    for first_indices in ([1, 0], [-1, 0]):
        unsorted = tf.SparseTensor(np.transpose([first_indices, [0, 0]]), [0, 0], [2, 1])
        with pytest.raises(tf.errors.InvalidArgumentError, match="never decrease"):
            eb.embedding_lookup_sparse(T, unsorted, None)
    with pytest.raises(ValueError, match="combiner must be one of"):
        eb.embedding_lookup_sparse(T, ids, None, "max")
    with pytest.raises(TypeError, match="SparseTensor or a RaggedTensor"):
        eb.embedding_lookup_sparse(T, tf.constant([[0]]), None)


@pytest.mark.parametrize("file", ["legacy.h5", "model.weights.h5", "model.h5", "checkpoint"])
def test_what_addons_saved_loads(file):
    path = str(Path(__file__).parents[1] / "fixtures/addons" / file)
    layer, ids = eb.EmbeddingBag(4, 2, combiner="mean"), keras.Input([2], dtype="int64")
    model = keras.Model(ids, layer(ids))
    if file == "checkpoint":
        tf.train.Checkpoint(bag=layer).read(path).assert_consumed()
    elif file == "model.h5":
        model = keras.saving.load_model(
            path, {"Addons>EmbeddingBag": eb.EmbeddingBag}, compile=False
        )
    else:
        model.load_weights(path)
    assert_array_equal(model(np.array([[0, 1], [1, 3]])), [[2, 3], [5, 6]])


@pytest.mark.parametrize("bags", [0, 9000])
def test_a_batch_of_many_tasks_or_of_none(bags):
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 0, 1, 30], bags)
    ids = tf.RaggedTensor.from_row_lengths(rng.integers(0, 4, lengths.sum()), lengths).to_sparse()
    assert_array_equal(
        *(module.embedding_lookup_sparse(T, ids, None, "sum") for module in (eb, tf.nn))
    )
