"""embedding_bags: its numbers, its ops, and its errors."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import COMBINERS, Problem, T, assert_close, on_path

pytestmark = pytest.mark.simulated


def solve_together(problems, path="native"):
    """For each problem: the output, the table's gradient and, if there are weights, theirs."""
    tables = [(tf.Variable if p.variable else tf.constant)(p.table) for p in problems]
    weights = [None if p.weights is None else tf.constant(p.weights) for p in problems]
    defaults = {"combiner": "sum", "padding_index": None, "max_norm": None, "out_of_range": "error"}
    options = {
        key: [p.options.get(key, usual) for p in problems] for key, usual in defaults.items()
    }

    def arrange(vectors):
        return [v if v is None else p.arrange(v) for p, v in zip(problems, vectors, strict=True)]

    def run(ids, weights):
        sources = [[t] if w is None else [t, w] for t, w in zip(tables, weights, strict=True)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = eb.embedding_bags(arrange(ids), tables, arrange(weights), **options)
        gradients = tape.gradient(outputs, sources, [tf.constant(p.upstream) for p in problems])
        return [[output, *own] for output, own in zip(outputs, gradients, strict=True)]

    wrapped = tf.function(run, autograph=False) if path == "graph" else on_path(path, run)
    return wrapped([tf.constant(p.ids) for p in problems], weights)


def uneven_problems():
    """One table with most of the work, and small ones of every combiner."""
    rng = np.random.default_rng(0)
    problems = [Problem.make(rng, 5000, 48, [9000, *rng.integers(0, 60, 400)])]
    for i, combiner in enumerate(COMBINERS * 2):
        lengths = rng.integers(0, 9, 40 * i)
        problems.append(Problem.make(rng, 3 + 700 * i, 1 + 9 * i, lengths, combiner=combiner))
    for problem in problems:
        problem.variable = True
    return problems


def check(problems, path="native"):
    for problem, results in zip(problems, solve_together(problems, path), strict=True):
        assert results[0].dtype == problem.table.dtype
        for actual, expected in zip(results, problem.expected(), strict=False):
            assert_close(actual, expected)


@pytest.mark.parametrize(
    ("path", "seed", "count"),
    [*(("native", s, 20) for s in range(8)), ("graph", 8, 12), ("portable", 9, 8), ("xla", 10, 2)],
)
@pytest.mark.unsimulated
def test_random_lookups(path, seed, count):
    check([Problem.random(5000 + 20 * seed + i) for i in range(count)], path)


def test_uneven_tables_give_the_bits_of_separate_calls():
    problems = uneven_problems()
    for problem, together in zip(problems, solve_together(problems), strict=True):
        for ours, alone in zip(together, problem.solve(), strict=True):
            assert_array_equal(tf.convert_to_tensor(ours), tf.convert_to_tensor(alone))


def test_each_pass_is_one_op():
    tables = [tf.Variable(T), tf.Variable(T[:, :1]), tf.Variable(T[:2])]

    @tf.function
    def step():
        ids = [tf.ragged.constant([[1], []]), np.int64([[0, 1]]), tf.sparse.from_dense([[1]])]
        with tf.GradientTape() as tape:
            outputs = eb.embedding_bags(ids, tables, combiner=["sum", "max", "mean"])
        return tape.gradient(outputs, tables)

    kinds = [op.type for op in step.get_concrete_function().graph.get_operations()]
    assert [kind for kind in kinds if "EmbeddingBag" in kind] == [
        "ResourceEmbeddingBag",
        "ResourceEmbeddingBagGrad",
    ]


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function])
def test_a_step_on_shared_and_separate_tables(wrap):
    rng = np.random.default_rng(0)
    problems = [Problem.make(rng, 40, 5, rng.integers(0, 6, 9), weighted=False) for _ in range(4)]
    tables = [tf.Variable(problem.table) for problem in problems[:3]]
    optimizer = eb.optimizers.Adagrad(0.1, initial_accumulator_value=1.0, epsilon=0)

    def step():
        with tf.GradientTape() as tape:
            outputs = eb.embedding_bags([p.arrange(p.ids) for p in problems], [*tables, tables[0]])
        upstream = [tf.constant(problem.upstream) for problem in problems]
        optimizer.apply(tape.gradient(outputs, tables, upstream), tables)

    wrap(step)()
    gradients = [problem.expected()[1] for problem in problems]
    gradients[0] += gradients.pop()
    for table, problem, gradient in zip(tables, problems, gradients, strict=False):
        assert_close(table.value(), problem.table - 0.1 * gradient / np.sqrt(1 + gradient**2))


@pytest.mark.parametrize("kind", [eb.optimizers.Adam, eb.optimizers.RowwiseAdagrad])
def test_one_op_updates_the_tables_as_separate_ops_do(kind):
    problems = [p for p in uneven_problems() if p.options["combiner"] != "max"]

    def train(wrap):
        tables = [tf.Variable(p.table, name=f"table{i}") for i, p in enumerate(problems)]
        optimizer = kind(0.1, weight_decay=0.5)
        optimizer.exclude_from_weight_decay(var_names=["table2"])

        @wrap
        def step():
            ids = [p.arrange(p.ids) for p in problems]
            weights = [p.arrange(p.weights) for p in problems]
            combiners = [p.options["combiner"] for p in problems]
            with tf.GradientTape() as tape:
                outputs = eb.embedding_bags(ids, tables, weights, combiners)
            upstream = [tf.constant(p.upstream) for p in problems]
            optimizer.apply(tape.gradient(outputs, tables, upstream))

        optimizer.build(tables)
        step()
        step()
        return step, [*tables, *optimizer.variables]

    step, joined = train(tf.function(autograph=False))
    graph = step.get_concrete_function().graph
    updates = [op for op in graph.get_operations() if op.type == "ResourceEmbeddingBagUpdate"]
    assert [op.get_attr("N") for op in updates] == [len(problems) - 1, 1]
    for ours, apart in zip(joined, train(lambda step: step)[1], strict=True):
        assert_array_equal(ours.numpy(), apart.numpy())


def test_dynamic_tables_and_shards_keep_their_places():
    dynamic = eb.DynamicTable(2)
    dynamic.upsert([7, -9], [[10.0, 20.0], [30.0, 40.0]])
    tables = [T, dynamic, [tf.Variable(T[:1]), tf.Variable(T[1:])], tf.Variable(T)]
    outputs = eb.embedding_bags([[[1]], [[7, -9]], [[0, 3]], [[2]]], tables)
    assert_allclose(tf.concat(outputs, 0), [[3, 4], [40, 60], [8, 10], [5, 6]])


def test_no_tables():
    assert eb.embedding_bags([], []) == []


def test_the_first_bad_id_is_reported_with_its_place_in_the_list():
    tables = [T.astype(np.float64), T, T, T]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Table 2: indices\[0, 1\] = 4 "):
        eb.embedding_bags([[[0]], [[0]], [[0, 4]], np.full([9000, 9], 5)], tables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"indices_list": tf.constant([[0], [1]])}, "indices_list must be a list"),
        ({"params_list": [T]}, "params_list has 1 items, but indices_list has 2"),
        ({"weights_list": [None]}, "weights_list has 1 items"),
        ({"combiner": ["sum"] * 3}, "combiner has 3 items"),
        ({"combiner": ["sum", "most"]}, "Table 1: combiner must be one of"),
        ({"indices_list": [[[0]], [[0.5]]]}, "Table 1: indices must be integers"),
        ({"params_list": [T[0], T]}, r"Table 0: params must be \[rows, width\]"),
        ({"weights_list": [None, [[1.0, 2.0]]]}, "Table 1: weights must have the shape"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eb.embedding_bags(**{"indices_list": [[[0]], [[1]]], "params_list": [T, T], **arguments})
