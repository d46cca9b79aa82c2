"""What the tests of dynamic tables share."""

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb

EXTREME_KEYS = [-1, 0, tf.int64.min, tf.int64.max]


def make_table(dim=2, initializer="zeros", shards=1, **options):
    devices = [f"CPU:{shard % 2}" for shard in range(shards)]
    return eb.DynamicTable(dim, initializer, devices=devices, **options)


def random_keys(rng, count):
    """Distinct, over the whole range, and with the likely sentinels first."""
    keys = rng.integers(tf.int64.min, tf.int64.max, count)
    keys[: len(EXTREME_KEYS)] = EXTREME_KEYS[:count]
    return keys


def contents(table):
    keys, values = table.export()
    rows = np.asarray(values).astype(np.float64).tolist()
    result = dict(zip(keys.numpy().tolist(), rows, strict=True))
    assert len(result) == len(keys) == table.size()
    return result


def train(table, optimizer, keys):
    """One step in which each occurrence of a key has a gradient of ones."""
    with tf.GradientTape() as tape:
        output = eb.embedding_bag([keys], table)
    optimizer.apply(tape.gradient(output, table.trainable_variables), table.trainable_variables)


def model_of(layer, dtype="int64", **input_options):
    keys = keras.Input([None], dtype=dtype, **input_options)
    return keras.Model(keys, layer(keys))


def summed(_, outputs):
    """A loss whose gradient is ones."""
    return keras.ops.sum(outputs)
