"""Many tables and quantized ones, on other SIMD targets and thread counts."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests import test_quantized_kernels as quantized
from tests.processes import run_python
from tests.test_many import solve_together, uneven_problems


@pytest.mark.parametrize("target", eb.build_info()["simd_targets"][1:])
def test_quantized_rows_on_another_simd_target(target):
    script = "from tests.test_quantized_kernels import *; test_every_width(8); test_every_width(4)"
    run_python("-c", script, TF_EMBEDDINGBAG_SIMD=target)


def digest():
    """Hashes results whose rounding would betray any change in order."""
    problems = uneven_problems()
    results = [solve_together(problems), [quantized.solve(problems[0], b)[0][0] for b in (8, 4)]]
    arrays = (np.asarray(tf.convert_to_tensor(result)) for result in tf.nest.flatten(results))
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


@pytest.mark.parametrize("threads", [1, 20])
def test_the_same_bits_at_any_thread_count(threads):
    script = "from tests.test_many_machines import *; print(digest())"
    assert run_python("-c", script, TF_NUM_INTRAOP_THREADS=str(threads)).stdout.strip() == digest()
