import numpy as np
import pytest
import tensorflow as tf


@pytest.fixture(params=["eager", "graph"])
def run(request):
    """Gives the values of tensors, eagerly or in the session of a TF 1 graph."""
    if request.param == "eager":
        yield lambda fetches: tf.nest.map_structure(np.asarray, fetches)
        return
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        yield session.run
