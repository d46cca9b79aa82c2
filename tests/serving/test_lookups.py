"""The lookups of an export: their numbers, their errors, and the ops that a server runs."""

import collections
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, model_of, random_keys
from tests.support.problems import Problem, T, assert_close, seeds
from tests.support.serving import in_litert
from tf_embeddingbag._backends.serving.recipe import Recipe, recipe
from tf_embeddingbag.dynamic import _copies, _perfect_hash

Invalid = tf.errors.InvalidArgumentError
RECIPES = {
    "fused": (Recipe(fuses=True), _copies.Frozen),
    "updatable": (Recipe(fuses=True, by_handle=True), _copies.Updatable),
    "portable": (Recipe(), _copies.Frozen),
}


def exported(way, function, *arguments):
    """As `eb.export` traces it, but without the files."""
    chosen, kind = RECIPES[way]
    with eb.portable(), recipe.set_to(chosen), _copies.copying(kind):
        return tf.function(function, autograph=False)(*arguments)


@pytest.mark.parametrize("way", RECIPES)
def test_random_lookups(way):
    start = 3000 + 30 * list(RECIPES).index(way)
    for seed in seeds(start, start + 30):
        problem = Problem.random(seed)
        table = tf.Variable(problem.table) if problem.variable else tf.constant(problem.table)
        weights = None if problem.weights is None else problem.arrange(problem.weights)
        look_up = functools.partial(eb.embedding_bag, params=table, **problem.options)
        ids = problem.arrange(problem.ids)
        found = exported(way, lambda a, b, call=look_up: call(a, weights=b), ids, weights)
        assert found.dtype == problem.table.dtype
        assert_close(found, problem.expected()[0])


@pytest.mark.parametrize("way", RECIPES)
@pytest.mark.parametrize("last", [-1, 2, 5], ids=["padding", "held", "unseen"])
def test_many_tables_with_one_id_or_more(way, last):
    """Row 0 is what a padded entry would read if it read any."""
    rows = np.vstack([[np.inf, np.nan], T, T])
    tables = [make_table(2, "uniform", seed=1), make_table(2, "uniform", seed=2)]
    tables.append(make_table(2, "random_normal", dtype="float16", unseen="zeros"))
    for table in tables:
        table.upsert([0, 1, 2, 3], rows[:4])
    single, bags = tf.constant([[1], [last]]), tf.constant([[3, -1, 1], [last, -1, -1]])
    forms = [single, single[0], single[None], bags, bags[None], tf.RaggedTensor.from_tensor(bags)]
    cases = [(ids, table) for ids in forms for table in (tf.Variable(np.float32(rows)), *tables)]
    combiners = [["sum", "mean", "max", "sqrtn", "sum"][i % 5] for i in range(len(cases))]

    def look_up(*ids):
        return eb.embedding_bags(ids, [own for _, own in cases], None, combiners, padding_index=-1)

    ids = [own for own, _ in cases]
    for found, expected in zip(exported(way, look_up, *ids), look_up(*ids), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("way", RECIPES)
@pytest.mark.parametrize("ids", [[[4]], [[-2]], [[-1], [4]], [[0, -1, 4]], [[0, -2]]], ids=str)
def test_a_bad_id_raises(way, ids):
    (quantized := eb.EmbeddingBag(4, 2, weights=T, padding_index=-1)).quantize("int8")
    for layer in (eb.EmbeddingBag(4, 2, weights=T, padding_index=-1), quantized):
        with pytest.raises(Invalid, match=r"outside the table|\[0, 4\)|does not index"):
            exported(way, layer, tf.constant(ids))


def test_splits_that_do_not_rise_raise():
    ids = tf.RaggedTensor.from_row_splits([1, 2], [0, 2, 1, 2], validate=False)
    with pytest.raises(Invalid, match="row_splits must rise"):
        exported("fused", eb.EmbeddingBag(4, 2, weights=T), ids)


def test_a_bad_id_is_not_silent_in_litert_or_under_xla(tmp_path):
    """A ReLU would turn NaN into 0 in LiteRT."""
    layer = eb.EmbeddingBag(4, 2, weights=T, padding_index=-1)
    eb.export(model_of(layer, name="ids"), tmp_path)
    with pytest.raises(RuntimeError, match="out of bounds"):
        in_litert(tmp_path, ids=np.array([[0, 4]]))
    loaded = tf.saved_model.load(tmp_path)
    compiled = tf.function(lambda ids: loaded.serve(ids), jit_compile=True)
    assert_array_equal(compiled(tf.constant([[1, -1], [0, 4]], tf.int64)), [T[1], [np.nan] * 2])


def ops_of_a_request(path, **request):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
        signature, record = found["serving_default"], tf.compat.v1.RunMetadata()
        feeds = {signature.inputs[name].name: value for name, value in request.items()}
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.SOFTWARE_TRACE)
        session.run(signature.outputs["output_0"].name, feeds, options, record)
    labels = [node.timeline_label for own in record.step_stats.dev_stats for node in own.node_stats]
    return collections.Counter(label.partition(" = ")[2].partition("(")[0] for label in labels)


@pytest.mark.picks_devices
@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="It is for the CPU.")
def test_a_server_runs_one_op_for_each_table_and_no_call(tmp_path):
    """It pins what `_framework/branches.py` takes from TensorFlow."""
    inputs = {name: keras.Input([n], dtype="int64", name=name) for name, n in [("a", 1), ("b", 2)]}
    tables = {name: eb.EmbeddingBag(4, 2, padding_index=-1) for name in inputs}
    layer = eb.MultiEmbeddingBag(tables, {name: name for name in inputs}, concatenate=True)
    eb.export(keras.Model(inputs, layer(inputs)), tmp_path)
    ops = ops_of_a_request(tmp_path, a=[[1]], b=[[2, -1]])
    assert (ops["GatherNd"], ops["SparseSegmentSumWithNumSegments"]) == (2, 1)
    assert not [name for name in ops if "Case" in name or "Call" in name or name == "Assert"]


def test_a_table_that_the_model_gathers_from_itself_is_never_read_whole(tmp_path):
    table, specs = tf.Variable(T), [tf.TensorSpec([None, 2], tf.int64, "ids")]
    eb.export(lambda ids: eb.embedding_bag(ids, table) + tf.gather(table, 0), tmp_path, specs)
    assert ops_of_a_request(tmp_path, ids=[[1, 2]])["ReadVariableOp"] == 0


@pytest.mark.parametrize("count", [0, 1, 2, 3, 50, 20_000])
def test_each_key_gets_a_slot_of_its_own(count):
    rng, steps = np.random.default_rng(count), np.arange(count)
    spreads = [steps, -steps << 40, steps * 20_011 * 20_021, tf.int64.max - steps]
    for keys in (*spreads, *(random_keys(rng, count) for _ in range(5))):
        index = _perfect_hash.build(keys)
        assert len(np.unique(index.slots_of(keys))) == count < index.slot_count < 1.3 * count + 30
