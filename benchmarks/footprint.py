"""Measures the memory that a large dynamic table takes, and what saving it adds."""

import ctypes
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks.race import ROOT
from benchmarks.worker import resident_bytes

KEYS = 20_000_000
WIDTH = 8
BATCH_SIZE = 100_000


def _settled_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes("VmRSS")


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure() -> str:
    layer, keys = eb.DynamicEmbedding(WIDTH, max_size=KEYS), keras.Input([], dtype="int64")
    model, optimizer = keras.Model(keys, layer(keys)), eb.optimizers.Adagrad()
    rng, ones = np.random.default_rng(0), tf.ones([BATCH_SIZE, WIDTH])

    def train_new_keys() -> None:
        gradient = tf.IndexedSlices(ones, rng.integers(-(2**63), 2**63 - 1, BATCH_SIZE))
        optimizer.apply([gradient], model.trainable_variables)

    train_new_keys()
    layer.table.clear()
    empty = _settled_bytes()
    # The last steps evict.
    steps = [_seconds(train_new_keys) for _ in range(KEYS // BATCH_SIZE + 10)]
    table_bytes = _settled_bytes() - empty
    lines = [
        f"{int(layer.table.size()):,} keys of width {WIDTH}, with Adagrad's slot and a size limit, "
        f"take {table_bytes / 1e6:,.0f} MB: {table_bytes / KEYS - 8 * WIDTH:.1f} bytes a key "
        f"beyond values and slots. A step that adds {BATCH_SIZE:,} keys takes "
        f"{1e3 * np.median(steps[:-10]):.0f} ms (at most {1e3 * max(steps[:-10]):.0f}), and "
        f"{1e3 * np.mean(steps[-10:]):.0f} ms once it evicts as many.",
        "",
        "| Saving | Seconds | Peak extra memory, in copies of the table |",
        "| --- | --- | --- |",
    ]
    for name, save in [
        ("checkpoint", tf.train.Checkpoint(model=model).write),
        ("model.weights.h5", model.save_weights),
        ("model.keras", model.save),
        ("saved_model", functools.partial(model.export, verbose=False)),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            before = _settled_bytes()
            Path("/proc/self/clear_refs").write_text("5")
            seconds = _seconds(functools.partial(save, f"{directory}/{name}"))
            copies = (resident_bytes("VmHWM") - before) / table_bytes
        lines.append(f"| {name} | {seconds:.1f} | {copies:.2f} |")
    return "\n".join(lines)


def run() -> str:
    """Returns Markdown, from a process of its own."""
    command = [sys.executable, "-m", "benchmarks.footprint"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


if __name__ == "__main__":
    print(measure())
