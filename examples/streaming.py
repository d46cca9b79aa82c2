"""Trains on a stream of clicks, and keeps a stock server up to date with deltas.

New items keep arriving, so the export that the server started with soon knows none of them.
"""

import itertools
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from absl import app, flags

import tf_embeddingbag as eb

_DELTAS = flags.DEFINE_integer("deltas", 10, "Updates of the server.", lower_bound=1)
_INTERVAL = flags.DEFINE_integer("interval", 30, "Training steps between two.", lower_bound=1)

BATCH = 256
USERS = 1_000_000
ACTIVE_USERS = 500
ITEMS_ON_OFFER = 200


class Server(subprocess.Popen[bytes]):
    """A process that never imports tf_embeddingbag."""

    def __init__(self, export: str | Path) -> None:
        program = Path(__file__).with_name("stock_server.py")
        super().__init__(
            [sys.executable, program, export], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def ask(self, signature: str, **inputs: Any) -> Any:
        assert self.stdin
        assert self.stdout
        pickle.dump((signature, inputs), self.stdin)
        self.stdin.flush()
        return pickle.load(self.stdout)


def stream() -> Iterator[tuple[dict[str, Any], Any]]:
    """Each user and each item has a hidden appeal. With each batch, a new item comes on offer."""
    rng = np.random.default_rng(0)
    for step in itertools.count():
        users = rng.integers(ACTIVE_USERS, size=(BATCH, 1)) * (USERS // ACTIVE_USERS)
        items = 2**40 + step + rng.integers(ITEMS_ON_OFFER, size=(BATCH, 1))
        appeal = np.sin(users) + 3 * np.sin(items)
        yield {"user": users, "item": items}, appeal + rng.logistic(size=appeal.shape) > 0


def build_model() -> keras.Model:
    inputs = {name: keras.Input([1], dtype="int64", name=name) for name in ("user", "item")}
    user = eb.EmbeddingBag(USERS, 8)(inputs["user"])
    item = eb.DynamicEmbedding(8, "sum", expire_after=100)(inputs["item"])
    click = keras.layers.Dense(1, "sigmoid")(keras.layers.Concatenate()([user, item]))
    model = keras.Model(inputs, {"click": click})
    model.compile(eb.optimizers.Adam(0.05), {"click": "binary_crossentropy"})
    return model


def main(_: list[str]) -> None:
    model, batches = build_model(), stream()
    with tempfile.TemporaryDirectory() as export:
        eb.export(model, export, updatable=True)
        with Server(export) as server:
            print("Delta  kB  The server's accuracy before and after  Its gap from the trainer")
            for number in range(1, _DELTAS.value + 1):
                for inputs, clicked in itertools.islice(batches, _INTERVAL.value):
                    model.train_on_batch(inputs, {"click": clicked})
                inputs, clicked = next(batches)
                stale = server.ask("serving_default", **inputs)["click"]
                server.ask("apply_delta", delta=(delta := eb.export_delta(model)))
                fresh = server.ask("serving_default", **inputs)["click"]

                before, after = (np.mean((each > 0.5) == clicked) for each in (stale, fresh))
                gap = np.abs(fresh - model.predict_on_batch(inputs)["click"]).max()
                print(f"{number:5} {len(delta) / 1e3:3.0f} {before:29.0%} {after:9.0%} {gap:25.0e}")


if __name__ == "__main__":
    app.run(main)
