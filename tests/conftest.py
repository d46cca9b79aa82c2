import contextlib
import os
import random

import numpy as np
import pytest
import tensorflow as tf

# Or the first of several test processes would take all of a GPU's memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

# Stock matrix products on a GPU would otherwise keep only ten bits of each factor.
tf.config.experimental.enable_tensor_float_32_execution(False)

# Two devices, for MirroredStrategy. This must come before TensorFlow's first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def pytest_generate_tests(metafunc):
    picks_devices = metafunc.definition.get_closest_marker("picks_devices")
    if tf.config.list_physical_devices("GPU") and not picks_devices:
        metafunc.parametrize("_device", ["CPU", "GPU"], indirect=True)


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if any(parameters.get(name) in ("portable", "xla") for name in ("path", "scope", "setting")):
        item.add_marker("unsimulated")


@pytest.fixture(autouse=True)
def _device(request):
    """Where TensorFlow sees a GPU, a test runs once on each device."""
    with tf.device(f"{request.param}:0") if hasattr(request, "param") else contextlib.nullcontext():
        yield


@pytest.fixture(params=["native", "portable", "xla"])
def path(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    """Keras draws its seeds from Python's. Seeding TensorFlow would empty its cache of kernels."""
    random.seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session")
def mirrored():
    """One for all tests: a second strategy would reuse the keys of the first one's collectives."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
