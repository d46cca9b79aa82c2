"""Trains on an endless stream of keys, beside readers and a copy, and watches resident memory."""

import concurrent.futures
import threading

import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_embeddingbag as eb
from tests.stress import memory

_STEPS = flags.DEFINE_integer("steps", 100_000, "How many steps to train.")
_MAX_SIZE = 5000
_READINGS = 10
# Over 80,000 steps, a leak of 55 bytes in each exceeds this.
_MAX_GROWTH = 4 << 20
_BATCH = tf.TensorSpec([32, 8], tf.int64)


def _batch(rng, step):
    """The popular keys drift, so that old ones expire or are evicted."""
    return tf.constant((rng.zipf(1.1, _BATCH.shape) + 10 * step) << 20)


class Soak:
    def __init__(self):
        limits = {"evict": "frequency", "expire_after": 2000, "admit_after": 2}
        self.tables = [
            eb.DynamicTable(16, "ones", max_size=_MAX_SIZE),
            eb.DynamicTable(16, "ones", max_size=_MAX_SIZE, **limits),
        ]
        self.copy = eb.DynamicTable(16, "ones")
        self.step, self.done = 0, threading.Event()
        variables = [table.trainable_variables[0] for table in self.tables]
        optimizer = eb.optimizers.Adam()

        def train(keys):
            with tf.GradientTape() as tape:
                outputs = [eb.embedding_bag(keys, table) for table in self.tables]
            optimizer.apply(tape.gradient(outputs, variables), variables)

        def look(keys):
            return tf.stack([eb.embedding_bag(keys, each) for each in (*self.tables, self.copy)])

        self.train, self.look = (
            tf.function(each, autograph=False).get_concrete_function(_BATCH)
            for each in (train, look)
        )

    def read(self, seed):
        rng, reads = np.random.default_rng(seed), 0
        while not self.done.wait(0.005):
            sums = self.look(_batch(rng, self.step)).numpy()
            assert np.all(sums == sums[..., :1]), "A row was torn: all columns train alike."
            reads += 1
        return reads

    def write(self):
        """Returns resident memory after each tenth of the steps."""
        rng, readings = np.random.default_rng(0), []
        for self.step in range(1, _STEPS.value + 1):
            self.train(_batch(rng, self.step))
            if self.step % 100 == 0:
                self.copy.apply_delta(self.tables[1].export_delta())
            if self.step % (_STEPS.value // _READINGS) == 0:
                readings.append(memory.status("VmRSS"))
        return readings


def main(_):
    soak = Soak()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        readers = [pool.submit(soak.read, seed) for seed in (1, 2)]
        try:
            readings = soak.write()
        finally:
            soak.done.set()
    reads = sum(reader.result() for reader in readers)
    sizes = [int(table.size()) for table in (*soak.tables, soak.copy)]
    print(f"{soak.step} steps and {reads} reads. Sizes: {sizes}.")
    print("Resident MB:", *(f"{reading / 2**20:.1f}" for reading in readings))
    assert reads > 0
    assert sizes == [_MAX_SIZE] * 3
    assert max(readings[1:]) - readings[1] < _MAX_GROWTH, "Memory grew."


if __name__ == "__main__":
    app.run(main)
