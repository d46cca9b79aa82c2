"""Results on other SIMD targets and thread counts, and the memory that a lookup takes."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.lazy_reference import make, slices
from tests.problems import COMBINERS, Problem, dense
from tests.processes import peak_growth, run_python
from tests.test_kernels import tiled_problem


@pytest.mark.parametrize("target", eb.build_info()["simd_targets"][1:])
def test_the_kernels_on_another_simd_target(target):
    script = (
        "import pytest, tf_embeddingbag as eb;"
        f"assert eb.build_info()['simd_target'] == {target!r};"
        "files = ['tests/test_kernels.py', 'tests/test_update_kernels.py'];"
        "exit(pytest.main([*files, '-qx', '-p', 'no:cacheprovider']))"
    )
    assert " passed" in run_python("-c", script, TF_EMBEDDINGBAG_SIMD=target.lower()).stdout


def digest():
    """Hashes the results of lookups and updates whose rounding would betray any change in order."""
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
    results = [dense(result).tobytes() for problem in problems for result in problem.solve()]
    gradient = slices(np.minimum(rng.zipf(1.3, 40000), 8999), rng.normal(size=[40000, 20]))
    for name, dtype in [("sgd", tf.float32), ("adam", tf.float32), ("rowwise", tf.bfloat16)]:
        table = tf.Variable(tf.ones([9000, 20], dtype))
        make(name).apply([gradient], [table])
        results.append(table.numpy().tobytes())
    return hashlib.sha256(b"".join(results)).hexdigest()


@pytest.mark.parametrize("threads", [1, 3, 100])
def test_the_same_bits_at_any_thread_count(threads):
    script = "from tests.test_machines import digest; print(digest())"
    assert run_python("-c", script, TF_NUM_INTRAOP_THREADS=str(threads)).stdout.strip() == digest()


def check_memory():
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


def test_nothing_of_the_size_of_the_table_or_of_ids_by_width_is_allocated():
    script = "from tests.test_machines import check_memory; check_memory(); print('done')"
    assert run_python("-c", script).stdout.strip() == "done"
