"""The same training on tables of two sizes, and the deltas that it gives."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import report
from benchmarks.exports import in_session

_WIDTH = 32
_BATCH = (1024, 20)  # Of ids, which are uniform over the smaller table.


def _model(rows: int, is_dynamic: bool) -> keras.Model:
    layer = eb.DynamicEmbedding(_WIDTH, "sum") if is_dynamic else eb.EmbeddingBag(rows, _WIDTH)
    if isinstance(layer, eb.DynamicEmbedding):
        layer.table.upsert(np.arange(rows), tf.zeros([rows, _WIDTH]))
    return keras.Sequential([keras.Input(_BATCH[1:], dtype="int64"), layer, keras.layers.Dense(1)])


def _timed(seconds: list[float], function: Callable[..., Any], *arguments: Any) -> Any:
    start = time.perf_counter()
    result = function(*arguments)
    seconds.append(time.perf_counter() - start)
    return result


def _measure(rows: int, is_dynamic: bool, vocabulary: int, rounds: int) -> list[str]:
    trainer, copy = (_model(rows, is_dynamic) for _ in range(2))
    trainer.compile(eb.optimizers.Adagrad(), "mse")
    rng, labels = np.random.default_rng(0), np.ones([_BATCH[0], 1])
    with tempfile.TemporaryDirectory() as directory:
        eb.apply_delta(copy, eb.export_delta(trainer))
        eb.export(trainer, directory, updatable=True)
        update_server = in_session(Path(directory), "apply_delta")
    seconds: list[list[float]] = [[], [], []]
    for _ in range(5 * rounds + 1):
        trainer.train_on_batch(rng.integers(vocabulary, size=_BATCH), labels)
        delta = _timed(seconds[0], eb.export_delta, trainer)
        _timed(seconds[1], eb.apply_delta, copy, delta)
        _timed(seconds[2], update_server, {"delta": delta})
    times = [report.number(1e3 * statistics.median(own[1:])) for own in seconds]
    kind = "dynamic" if is_dynamic else "fixed"
    return [kind, f"{rows:,}", report.number(len(delta) / 1e6), *times]


def run(rounds: int, sizes: Sequence[int] = (400_000, 4_000_000)) -> str:
    cases = itertools.product((False, True), sizes)
    rows = [_measure(size, is_dynamic, min(sizes), rounds) for is_dynamic, size in cases]
    times = ["`export_delta`, ms", "`apply_delta`, ms", "A request to a `Session`, ms"]
    return report.table(["Table", "Rows", "MB", *times], rows)
