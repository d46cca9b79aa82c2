"""sparse_sum and routed_matmul on other SIMD targets and thread counts, and their memory."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.coo_problems import CooProblem
from tests.processes import peak_growth, run_python
from tests.routed_problems import RoutedProblem


@pytest.mark.parametrize("target", eb.build_info()["simd_targets"][1:])
def test_the_kernels_on_another_simd_target(target):
    # Grouping has no SIMD code, and test_kernels.py covers the sums that follow it.
    options = ["tests/test_sum_kernels.py", "-k", "matri or matmul", "-qp", "no:cacheprovider"]
    assert " passed" in run_python("-m", "pytest", *options, TF_EMBEDDINGBAG_SIMD=target).stdout


def digest():
    """Hashes results whose rounding would betray any change in order."""
    rng = np.random.default_rng(0)
    results = []
    for rows, num_routes, width in [(9000, 5, 40), (700, 2, 300)]:
        results += RoutedProblem.make(rng, [rows], num_routes, width, 33, skewed=True).solve()
    for axes in (None, [0], [1, 2]):
        problem = CooProblem.make(rng, 60_000, [7, 5000], [3], axes)
        result = eb.sparse_sum(eb.CooTensor(problem.indices, problem.values, problem.shape), axes)
        results += tf.nest.flatten(result, expand_composites=True)
    return hashlib.sha256(b"".join(result.numpy().tobytes() for result in results)).hexdigest()


def check_memory():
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


@pytest.mark.parametrize("threads", [1, 20])
def test_the_same_bits_and_little_memory_at_any_thread_count(threads):
    script = "from tests.test_sum_machines import *; check_memory(); print(digest())"
    assert run_python("-c", script, TF_NUM_INTRAOP_THREADS=str(threads)).stdout.strip() == digest()
