"""A pytest plugin that sends every op through its GPU OpKernel and the simulated kernels."""

import ctypes

import pytest
import tensorflow as tf

import tf_embeddingbag  # noqa: F401  It defines the ops.
from tests.support.processes import ROOT

LIBRARY = str(ROOT / "bazel-bin/tests/cuda/libsimulated_ops.so")

tf.load_op_library(LIBRARY)


@pytest.fixture(scope="module", autouse=True)
def _the_simulation_is_used():
    count = ctypes.CDLL(LIBRARY).EbSimulatedStreamUses
    before = count()
    yield
    assert count() > before
