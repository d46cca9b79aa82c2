"""Races the optimizers against `tf.compat.v1.train` where a step is nothing but overhead."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import report

_v1 = tf.compat.v1.train


class Race(NamedTuple):
    steps: int
    makers: list[Callable[[], Any]]  # Ours, then TensorFlow 1's.


RACES = {
    "SGD": Race(
        10_000, [lambda: eb.optimizers.SGD(0.1), lambda: _v1.GradientDescentOptimizer(0.1)]
    ),
    "momentum": Race(
        10_000, [lambda: eb.optimizers.SGD(0.1, 0.9), lambda: _v1.MomentumOptimizer(0.1, 0.9)]
    ),
    "Nesterov": Race(
        1000,
        [
            lambda: eb.optimizers.SGD(0.1, 0.9, nesterov=True),
            lambda: _v1.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        ],
    ),
    "Adagrad": Race(
        10_000,
        [
            lambda: eb.optimizers.Adagrad(0.1, 1e-7, epsilon=0),
            lambda: _v1.AdagradOptimizer(0.1, 1e-7),
        ],
    ),
    "Adam": Race(
        10_000,
        [
            lambda: eb.optimizers.Adam(0.1, epsilon=1e-7),
            lambda: _v1.AdamOptimizer(0.1, epsilon=1e-7),
        ],
    ),
}


class Trainer:
    """Minimizes the sum of four rows of a 5 × 5 table, and counts its steps."""

    def __init__(self, make_optimizer: Callable[[], Any]) -> None:
        self._table = tf.Variable(np.random.default_rng(0).random((5, 5), np.float32))
        self._ids = tf.constant([[0, 1], [0, 1]], tf.int64)
        optimizer = make_optimizer()
        # Keras's optimizers always count; TensorFlow 1's do when they are given a variable.
        counting = (
            {"global_step": tf.Variable(0, dtype=tf.int64)}
            if isinstance(optimizer, _v1.Optimizer)
            else {}
        )

        def step(ids: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.nn.embedding_lookup(self._table, ids))
            optimizer.apply_gradients([(tape.gradient(loss, self._table), self._table)], **counting)

        self._step = tf.function(step).get_concrete_function(self._ids)

    def run(self, steps: int) -> Any:
        for _ in range(steps):
            self._step(self._ids)
        return self._table.numpy()


def run(rounds: int = 100) -> str:
    """Returns a Markdown table."""
    rows = []
    for name, race in RACES.items():
        trainers = [Trainer(make) for make in race.makers]
        seconds: list[list[float]] = [[], []]
        for _ in range(rounds):
            for trainer, times in zip(trainers, seconds, strict=True):
                start = time.perf_counter()
                trainer.run(race.steps // rounds)
                times.append((time.perf_counter() - start) / (race.steps // rounds))
        ours, theirs = (1e6 * statistics.median(times) for times in seconds)
        difference = np.abs(trainers[0].run(0) / trainers[1].run(0) - 1).max()
        times_and_ratio = [f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}×"]
        rows.append([name, f"{race.steps:,}", *times_and_ratio, f"{difference:.0e}"])
    header = ["Optimizer", "Steps", "Our µs", "`tf.compat.v1` µs", "Our speedup"]
    return report.table([*header, "Largest relative difference"], rows)
