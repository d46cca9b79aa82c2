"""Results on other SIMD targets and thread counts, and the memory that the ops take.

Each of those settings needs a process of its own, so every family of ops shares that one.
"""

import functools
import hashlib

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.backends import test_quantized_kernels as quantized
from tests.backends.test_kernels import tiled_problem
from tests.functions import test_softmax_loss as softmax
from tests.functions.test_many import solve_together, uneven_problems
from tests.support.coo_problems import CooProblem
from tests.support.optimizers import make, slices
from tests.support.problems import COMBINERS, Problem
from tests.support.processes import peak_growth, run_python
from tests.support.routed_problems import RoutedProblem

pytestmark = [pytest.mark.picks_devices, pytest.mark.one_version]

SIMD_TESTS = [
    "tests/backends/test_kernels.py",
    "tests/backends/test_update_kernels.py",
    "tests/backends/test_quantized_kernels.py::test_every_width",
    # Grouping has no SIMD code, and test_kernels.py covers the sums that follow it.
    "tests/backends/test_sum_kernels.py::test_random_routed_matmuls",
    "tests/backends/test_sum_kernels.py::test_every_way_to_cut_a_matrix_into_strips_and_panels",
    "tests/backends/test_sum_kernels.py::test_matrices_and_groups_that_span_several_tasks",
    "tests/functions/test_softmax_loss.py::test_sizes_around_every_tile_and_block",
    "tests/functions/test_softmax_loss.py::test_extreme_scores_and_nan[native]",
    "tests/functions/test_top_k.py::test_sizes_around_every_tile_and_block",
    "tests/functions/test_top_k.py::test_quantized_rows[native-int4]",
    "tests/functions/test_top_k.py::test_quantized_rows[native-int8]",
]


@pytest.mark.parametrize("target", eb.build_info()["simd_targets"][1:])
def test_the_kernels_on_another_simd_target(target):
    script = (
        "import tests, pytest, tf_embeddingbag as eb;"
        f"assert eb.build_info()['simd_target'] == {target!r};"
        f"exit(pytest.main([*{SIMD_TESTS}, '-qx', '-p', 'no:cacheprovider']))"
    )
    assert " passed" in run_python("-c", script, TF_EMBEDDINGBAG_SIMD=target.lower()).stdout


def lookups_and_updates():
    rng = np.random.default_rng(0)
    cancelling = Problem.make(rng, 1, 4, [1] * 3000, weighted=False)
    cancelling.upstream[:] = np.resize([1e8, 1, -1e8], 3000)[:, None]
    problems = [cancelling, tiled_problem(tf.float32, combiner="mean")]
    for combiner in COMBINERS:
        problem = Problem.make(
            rng, 9000, 20, [*rng.integers(0, 50, 3000), 30000], combiner=combiner
        )
        problem.ids[::3] = 7
        problem.variable = combiner != "sum"
        problems.append(problem)
    results = [problem.solve() for problem in problems]
    gradient = slices(np.minimum(rng.zipf(1.3, 40000), 8999), rng.normal(size=[40000, 20]))
    for name, dtype in [("sgd", tf.float32), ("adam", tf.float32), ("rowwise", tf.bfloat16)]:
        table = tf.Variable(tf.ones([9000, 20], dtype))
        make(name).apply([gradient], [table])
        results.append(table)
    return results


def many_and_quantized_tables():
    problems = uneven_problems()
    return [solve_together(problems), [quantized.solve(problems[0], b)[0][0] for b in (8, 4)]]


def sums_and_products():
    rng = np.random.default_rng(0)
    results = []
    for rows, num_routes, width in [(9000, 5, 40), (700, 2, 300)]:
        results += RoutedProblem.make(rng, [rows], num_routes, width, 33, skewed=True).solve()
    for axes in (None, [0], [1, 2]):
        problem = CooProblem.make(rng, 60_000, [7, 5000], [3], axes)
        result = eb.sparse_sum(eb.CooTensor(problem.indices, problem.values, problem.shape), axes)
        results += tf.nest.flatten(result, expand_composites=True)
    return results


def scans():
    results = []
    for batch, rows in [(3, 20_000), (300, 5000), (3000, 40)]:
        queries, targets, table, upstream = softmax.problem(0, batch, rows, 20)
        results += softmax.differentiate(queries, targets, tf.constant(table), upstream)
        results += eb.top_k(queries, table, 7)
    return results


@functools.cache
def digests():
    """For each family, a hash of results whose rounding would betray any change in order."""
    hashes = []
    for family in (lookups_and_updates, many_and_quantized_tables, sums_and_products, scans):
        results = tf.nest.flatten(family(), expand_composites=True)
        hashes.append(hashlib.sha256(b"".join(r.numpy().tobytes() for r in results)).hexdigest())
    return hashes


def check_the_memory_of_lookups():
    """Nothing of the size of the table, or of ids by width, is allocated."""

    def step(table, ids, weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = eb.embedding_bag(ids, table, weights)
        tape.gradient(output, [table, weights])
        assert np.all(output == 512)

    ids, weights = tf.zeros([64, 1024], tf.int64), tf.fill([64, 1024], 0.5)
    step(tf.Variable(tf.ones([4, 256])), ids[:1], weights[:1])
    for rows in (4, 100_000):
        table = tf.Variable(tf.ones([rows, 256]))
        # From here on, TensorFlow copies the variable whenever it is read as a tensor.
        table.scatter_add(tf.IndexedSlices(tf.zeros([1, 256]), [0]))
        assert peak_growth(lambda table=table: step(table, ids, weights)) < 16 << 20


def check_the_memory_of_sums():
    def step(x, weights, routes):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = eb.routed_matmul(x, weights, routes)
        assert np.all(tape.gradient(output, weights) == len(x) // 4)

    x, weights, routes = tf.ones([32_768, 512]), tf.ones([4, 512, 2]), tf.range(32_768) % 4
    step(x[:4], weights, routes[:4])
    assert peak_growth(lambda: step(x, weights, routes)) < 16 << 20  # A copy of x takes 64 MB.

    huge = eb.CooTensor([[2**30, 5]], [1.0], [2**31, 2**31])
    assert peak_growth(lambda: eb.sparse_sum(huge, 1)) < 16 << 20


def check_the_memory_of_scans():
    def step(queries, table):
        softmax.differentiate(queries, np.zeros(len(queries), int), table, np.ones(len(queries)))
        eb.top_k(queries, table, 3)

    queries, table = tf.ones([2048, 2]), tf.ones([20_000, 2])
    step(queries[:200], table)
    assert peak_growth(lambda: step(queries, table)) < 16 << 20  # The scores would take 160 MB.


@pytest.mark.parametrize("threads", [1, 100])
def test_the_same_bits_and_little_memory_at_any_thread_count(threads):
    script = (
        "from tests.backends.test_machines import *;"
        "check_the_memory_of_lookups(); check_the_memory_of_sums(); check_the_memory_of_scans();"
        "print(*digests())"
    )
    # oneDNN's allocator keeps freed memory, in which a temporary copy could hide.
    settings = {"TF_NUM_INTRAOP_THREADS": str(threads), "TF_ENABLE_ONEDNN_OPTS": "0"}
    assert run_python("-c", script, **settings).stdout.split() == digests()
