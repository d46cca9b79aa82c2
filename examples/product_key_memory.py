"""Stores facts in a product-key memory, and recalls them from noisy cues.

The layer is that of G. Lample et al., "Large Memory Layers with Product Keys", NeurIPS 2019, with
one head. Reading it is a weighted EmbeddingBag, and the weights' gradient is what trains the keys.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_embeddingbag as eb

_FACTS = flags.DEFINE_integer("facts", 2000, "Cues to remember a label for.", lower_bound=1)
_SUB_KEYS = flags.DEFINE_integer("sub_keys", 128, "The root of the slots' number.", lower_bound=8)

WIDTH = 32
LABELS = 10
READS = 8  # Slots for each query.
SIGHTINGS = 30  # Of each fact in training.


class ProductKeyMemory(keras.layers.Layer):
    """Finds the best of n² slots by scoring 2n half keys, and mixes their values."""

    def __init__(self, sub_keys: int, width: int) -> None:
        super().__init__()
        self.sub_keys = sub_keys
        self.scorers = [keras.layers.Dense(sub_keys, use_bias=False) for _ in range(2)]
        self.slots = eb.EmbeddingBag(sub_keys**2, width)

    def call(self, queries: tf.Tensor) -> tf.Tensor:
        rows, columns = (
            tf.math.top_k(scorer(half), READS)
            for scorer, half in zip(self.scorers, tf.split(queries, 2, axis=1), strict=True)
        )
        # The best pairs are among the pairs of the best halves.
        scores = rows.values[:, :, None] + columns.values[:, None, :]
        ids = rows.indices[:, :, None] * self.sub_keys + columns.indices[:, None, :]
        best = tf.math.top_k(tf.reshape(scores, [-1, READS**2]), READS)
        ids = tf.gather(tf.reshape(ids, [-1, READS**2]), best.indices, batch_dims=1)
        return self.slots(ids, tf.nn.softmax(best.values))


def recall(facts: int, sub_keys: int | None) -> float:
    """The share of new noisy cues that get their label, with a memory or with a dense layer."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    cues, labels = rng.normal(size=[facts, WIDTH]), rng.integers(0, LABELS, facts)

    def sightings(count: int) -> tuple[Any, Any]:
        noise = rng.normal(scale=0.2, size=[count * facts, WIDTH])
        return np.float32(np.tile(cues, [count, 1]) + noise), np.tile(labels, count)

    hidden = ProductKeyMemory(sub_keys, WIDTH) if sub_keys else keras.layers.Dense(WIDTH, "relu")
    model = keras.Sequential([keras.Input([WIDTH]), hidden, keras.layers.Dense(LABELS)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # A step changes only the slots that its batch has read.
    model.compile(eb.optimizers.Adam(0.01), loss)
    model.fit(*sightings(SIGHTINGS), batch_size=256, verbose=0)
    new_cues, answers = sightings(1)
    return float(np.mean(np.argmax(model(new_cues), axis=1) == answers))


def main(_: list[str]) -> None:
    facts, sub_keys = _FACTS.value, _SUB_KEYS.value
    print(f"Recall of {facts:,} facts, where guessing gets {1 / LABELS:.0%}:")
    print(f"  {recall(facts, None):4.0%} with a dense layer")
    print(f"  {recall(facts, sub_keys):4.0%} with a memory of {sub_keys**2:,} slots")


if __name__ == "__main__":
    app.run(main)
