import keras
import pytest
import tensorflow as tf

# Two devices, for MirroredStrategy. This must come before TensorFlow's first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(params=["native", "portable", "xla"])
def path(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed_keras():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def mirrored():
    """One for all tests: a second strategy would reuse the keys of the first one's collectives."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
