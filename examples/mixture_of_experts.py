"""Trains a small mixture of experts, in which a gate sends each row through a few of many networks.

The data lies in clusters, each with a linear map of its own. The model is not told the clusters.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_embeddingbag as eb

_EXPERTS = flags.DEFINE_integer("experts", 16, "Networks to choose from.", lower_bound=2)
_ROWS = flags.DEFINE_integer("rows", 100_000, "Rows to train on, once each.", lower_bound=1)

WIDTH = 16
HIDDEN = 16
CLUSTERS = 16
ACTIVE = 2  # Experts for each row.


class MixtureOfExperts(keras.layers.Layer):
    """Each expert has one hidden layer. A row costs the same however many there are."""

    def __init__(self, experts: int) -> None:
        super().__init__()
        self.experts = experts
        self.gate = keras.layers.Dense(experts)
        self.hidden = eb.RoutedDense(HIDDEN, experts, activation="relu")
        self.readout = eb.RoutedDense(WIDTH, experts)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        logits = self.gate(x)
        scores, routes = tf.math.top_k(logits, ACTIVE)
        copies = tf.repeat(x[:, None], ACTIVE, axis=1)
        outputs = self.readout(self.hidden(copies, routes), routes)

        # Makes busy experts less likely, or the first few to learn would take all rows.
        load = tf.reduce_mean(tf.one_hot(routes, self.experts), axis=[0, 1])
        likelihood = tf.reduce_mean(tf.nn.softmax(logits), axis=0)
        self.add_loss(0.01 * self.experts * tf.reduce_sum(load * likelihood))
        # Routes have no gradient. The gate learns through these factors.
        return tf.einsum("bk,bko->bo", tf.nn.softmax(scores), outputs)


def make_data(rows: int) -> tuple[Any, Any]:
    """The targets have a variance of about 1."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=[CLUSTERS, WIDTH])
    maps = rng.normal(size=[CLUSTERS, WIDTH, WIDTH]) / np.sqrt(WIDTH)
    clusters, offsets = rng.integers(0, CLUSTERS, rows), rng.normal(size=[rows, WIDTH])
    targets = eb.routed_matmul(offsets, maps, clusters).numpy()
    return np.float32(centres[clusters] + 0.5 * offsets), np.float32(targets)


def held_out_error(rows: int, experts: int | None) -> float:
    """The mean squared error of a mixture, or of one network as wide as a row's experts."""
    keras.utils.set_random_seed(0)
    x, targets = make_data(rows + 2000)
    layers = [keras.layers.Dense(ACTIVE * HIDDEN, "relu"), keras.layers.Dense(WIDTH)]
    layers = [MixtureOfExperts(experts)] if experts else layers
    model = keras.Sequential([keras.Input([WIDTH]), *layers])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    model.fit(x[:rows], targets[:rows], batch_size=256, verbose=0)
    return float(np.mean(np.square(model(x[rows:]) - targets[rows:])))


def main(_: list[str]) -> None:
    rows, experts = _ROWS.value, _EXPERTS.value
    print("Mean squared error on held-out rows, where predicting zeros gets about 1:")
    print(f"  {held_out_error(rows, None):.3f} with one network of {ACTIVE * HIDDEN} units")
    print(f"  {held_out_error(rows, experts):.3f} with {ACTIVE} of {experts} experts of {HIDDEN}")


if __name__ == "__main__":
    app.run(main)
