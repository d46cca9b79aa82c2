"""The kernels of sparse_sum and routed_matmul against NumPy, on every SIMD target."""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.coo_problems import CooProblem
from tests.support.problems import DTYPES
from tests.support.routed_problems import RoutedProblem

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)


def test_random_sparse_sums():
    for seed in range(500):
        CooProblem.random(seed).check()


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("sparse", "dense", "axes"),
    [
        ([900, 900], [2, 2], [2, 3]),
        ([900, 900], [3], [0, 1]),
        ([3, 900], [], [1]),
        ([900, 2], [17], [0]),
        ([2**62, 3, 2**50], [], []),
    ],
)
def test_entries_that_span_several_tasks(sparse, dense, axes, ordered):
    rng = np.random.default_rng(1)
    CooProblem.make(rng, 35_000, sparse, dense, axes, ordered=ordered).check()


@pytest.mark.parametrize("swap", [None, 1, 16_384, 19_999])
def test_coalesced_entries_with_one_pair_out_of_order(swap):
    problem = CooProblem.make(np.random.default_rng(2), 20_000, [200, 100], [2], [2])
    problem.indices = np.argwhere(np.ones([200, 100]))
    if swap:
        problem.indices[[swap - 1, swap]] = problem.indices[[swap, swap - 1]]
    problem.check()


@pytest.mark.parametrize("dense", [[], [3_000_000]], ids=["entries", "dense axis"])
def test_a_long_sum_keeps_its_accuracy(dense):
    entries = 1 if dense else 3_000_000
    x = eb.CooTensor(tf.zeros([entries, 1], tf.int64), tf.fill([entries, *dense], 0.1), [1, *dense])
    # One running sum in float32 would be off by 1%.
    np.testing.assert_allclose(eb.sparse_sum(x), 3e5, rtol=1e-4)


def test_random_routed_matmuls():
    for seed in range(250):
        RoutedProblem.random(seed).check()


@every_dtype
def test_every_way_to_cut_a_matrix_into_strips_and_panels(dtype):
    rng = np.random.default_rng(3)
    for size in range(1, 36):
        RoutedProblem.make(rng, [size], 1, size, 36 - size, dtype).check()


@every_dtype
@pytest.mark.parametrize(("rows", "width", "units"), [(300, 530, 270), (5000, 20, 260)])
def test_matrices_and_groups_that_span_several_tasks(rows, width, units, dtype):
    RoutedProblem.make(np.random.default_rng(4), [rows], 9, width, units, dtype, True).check()
