"""Interrupts a process that saves without end, in each way of saving, and loads what it left.

Starting a process takes seconds, so it is mostly stopped and its files copied: they are then just
what killing it would leave. At the end it is killed.
"""

import collections
import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import tf_embeddingbag as eb
from tests.support.dynamic_tables import model_of

_STOPS = flags.DEFINE_integer("stops", 20, "How often to interrupt each way of saving.")
_SAVE_INTO = flags.DEFINE_string("save_into", None, "Makes this the process that saves.")
_KEYS, _DIM = np.arange(20_000), 16


class Ways:
    """Each `save_` method writes the table, and its `load_` method returns the rows of _KEYS."""

    def __init__(self):
        self.model = model_of(eb.DynamicEmbedding(_DIM, "sum", initializer="zeros"))
        self.table = self.model.layers[-1].table
        self.variable = eb.compat.tfra.Variable(dim=_DIM, name="items")
        self.checkpoint, self.manager = tf.train.Checkpoint(table=self.table), None

    def fill(self, version):
        """A row is its key plus the version. The order changes, so mixed files give wrong rows."""
        keys = np.roll(_KEYS, version)
        for table in (self.table, self.variable):
            table.clear()
            table.upsert(keys, np.tile(np.float32(keys + version)[:, None], _DIM))

    def save_delta(self, directory):
        self.table.export_delta(directory / "delta", full=True)

    def load_delta(self, directory):
        self.table.apply_delta(directory / "delta")
        return self.table.lookup(_KEYS)

    def save_tfra_files(self, directory):
        self.variable.save_to_file_system(str(directory))

    def load_tfra_files(self, directory):
        self.variable.load_from_file_system(str(directory))
        return self.variable.lookup(_KEYS)

    def save_managed_checkpoint(self, directory):
        self.manager = self.manager or tf.train.CheckpointManager(self.checkpoint, directory, 1)
        self.manager.save()

    def load_managed_checkpoint(self, directory):
        name = Path(tf.train.get_checkpoint_state(directory).model_checkpoint_path).name
        self.checkpoint.restore(str(directory / name)).assert_consumed()
        return self.table.lookup(_KEYS)

    def save_export(self, directory):
        eb.export(self.model, directory / "model", portable=False)

    def load_export(self, directory):
        loaded = tf.saved_model.load(directory / "model")
        return loaded.serve(_KEYS[:, None])

    def save_renamed_keras_file(self, directory):
        self.model.save(directory / "next.keras")
        os.replace(directory / "next.keras", directory / "model.keras")

    def save_keras_file(self, directory):
        self.model.save(directory / "model.keras")

    def load_keras_file(self, directory):
        return keras.saving.load_model(directory / "model.keras")(_KEYS[:, None])

    load_renamed_keras_file = load_keras_file

    def save_weights_file(self, directory):
        self.model.save_weights(directory / "model.weights.h5")

    def load_weights_file(self, directory):
        self.model.load_weights(directory / "model.weights.h5")
        return self.table.lookup(_KEYS)


_SAFE = ["managed_checkpoint", "export", "renamed_keras_file", "delta", "tfra_files"]
# Keras writes over the old file. What is left may be refused, but must never give wrong rows.
_UNSAFE = ["keras_file", "weights_file"]


def _save_without_end(root):
    """Prints a way's name once it has saved, and moves on when that way's directory says so."""
    ways, versions = Ways(), itertools.count(1)
    parent = os.getppid()
    for way in _UNSAFE + _SAFE:
        (root / way).mkdir()
        for turn in itertools.count():
            ways.fill(next(versions))
            getattr(ways, f"save_{way}")(root / way)
            if turn == 0:
                print(way, flush=True)
            if (root / f"{way}.done").exists() or os.getppid() != parent:
                break


def _outcome(ways, way, directory):
    ways.table.clear()
    ways.variable.clear()
    try:
        versions = np.asarray(getattr(ways, f"load_{way}")(directory)) - _KEYS[:, None]
    except (ValueError, OSError, KeyError, RuntimeError, tf.errors.OpError):
        return "refused"
    return "whole" if np.all(versions == versions[0, 0]) and versions[0, 0] > 0 else "wrong"


@contextlib.contextmanager
def _stopped(process):
    process.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "The saver has ended."
    yield
    process.send_signal(signal.SIGCONT)


def _interrupt(saver, root):
    ways, outcomes = Ways(), collections.defaultdict(collections.Counter)
    for way in _UNSAFE + _SAFE:
        assert saver.stdout.readline().strip() == way
        for _ in range(_STOPS.value):
            time.sleep(random.uniform(0, 0.2))
            with _stopped(saver):
                shutil.copytree(root / way, root / "left")
                outcomes[way][_outcome(ways, way, root / "left")] += 1
                shutil.rmtree(root / "left")
        if way != _SAFE[-1]:
            (root / f"{way}.done").touch()
    time.sleep(random.uniform(0, 0.2))
    saver.kill()
    saver.wait()
    outcomes[way][_outcome(ways, way, root / way)] += 1
    return outcomes


def main(_):
    logging.set_verbosity(logging.ERROR)
    if _SAVE_INTO.value:
        return _save_without_end(Path(_SAVE_INTO.value))
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "-m", "tests.stress.kill", f"--save_into={root}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as saver:
            try:
                outcomes = _interrupt(saver, Path(root))
            finally:
                saver.kill()
    for way, counts in outcomes.items():
        print(f"{way:20}", *(f"{counts[kind]:4} {kind}" for kind in ("whole", "refused", "wrong")))
    is_lost = any(outcomes[way]["refused"] for way in _SAFE)
    return is_lost or any(counts["wrong"] for counts in outcomes.values())


if __name__ == "__main__":
    app.run(main)
