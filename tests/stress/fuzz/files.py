"""Damages the files that tables are loaded from. One either loads rightly, or changes nothing."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.stress.fuzz.cases import pick
from tests.stress.fuzz.damage import spoil_bytes

_TFRA = Path(__file__).parents[2] / "fixtures/tfra"
# Those of the fixtures.
_KEYS, _VALUES = [-1, 2, 3, 2**62], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]
KINDS = ["delta file", "checkpoint", "TFRA files", "TFRA checkpoint"]


class Files:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.table = eb.DynamicTable(2, seed=1)
        self.table.upsert(_KEYS, _VALUES)
        self.table.export_delta(self.directory / "delta")
        tf.train.Checkpoint(table=self.table).write(str(self.directory / "checkpoint"))
        shutil.copytree(_TFRA, self.directory, dirs_exist_ok=True)
        # The deltas' stamps are random, and a case must not be.
        with np.load(self.directory / "delta") as archive:
            arrays = {**archive, "numbers": [1, 2, -1]}
        np.savez(self.directory / "delta.npz", **arrays)

    def load(self, rng, kind):
        """Returns whether the damaged file was accepted."""
        pattern = {
            "delta file": "delta.npz",
            "checkpoint": "checkpoint.*",
            "TFRA files": "files/*",
            "TFRA checkpoint": "objects.*",
        }[kind]
        path = pick(rng, sorted(self.directory.glob(pattern)))
        whole = path.read_bytes()
        path.write_bytes(spoil_bytes(rng, whole) if rng.integers(20) else whole)
        self.table.clear()
        try:
            accepted = self._try(kind)
            expected = self._saved(kind) if accepted else {}
            keys, values = (each.numpy() for each in self.table.export())
            assert _rows(keys, values) == expected, f"{path.name} was loaded wrongly."
            assert accepted or path.read_bytes() != whole, "A whole file was refused."
        finally:
            path.write_bytes(whole)
        return accepted

    def _try(self, kind):
        try:
            if kind == "delta file":
                self.table.apply_delta(self.directory / "delta.npz")
            elif kind == "checkpoint":
                status = tf.train.Checkpoint(table=self.table).read(
                    str(self.directory / "checkpoint")
                )
                status.assert_consumed()
            else:
                path = self.directory / ("files" if kind == "TFRA files" else "objects")
                self.table.upsert(*eb.compat.tfra.read_table(path, "model/items", 2))
        except (
            ValueError,
            IndexError,
            tf.errors.OpError,
        ):  # The last two are TensorFlow's reader's.
            return False
        return True

    def _saved(self, kind):
        if kind != "TFRA files":
            return _rows(np.array(_KEYS), np.float32(_VALUES))
        # These have no checksum, so they mean whatever they hold.
        keys, values = (
            b"".join(path.read_bytes() for path in sorted(self.directory.glob(f"files/*-{suffix}")))
            for suffix in ("keys", "values")
        )
        return _rows(
            np.frombuffer(keys, np.int64), np.frombuffer(values, np.float32).reshape(-1, 2)
        )


def _rows(keys, values):
    return {key: row.tobytes() for key, row in zip(keys.tolist(), values, strict=True)}
