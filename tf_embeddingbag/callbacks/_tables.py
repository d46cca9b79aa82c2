"""The Tables callback."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._inputs.arguments import integer
from tf_embeddingbag.callbacks import _projector, _samples
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import EmbeddingBag


class Tables(keras.callbacks.Callback):
    """Shows a model's tables in TensorBoard, in the run `tables`.

    It writes a curve for each of a dynamic table's `stats`, and for every table histograms of some
    rows' values and lengths. After each epoch, a labelled sample goes to the projector.

    Args:
        log_dir: As for `keras.callbacks.TensorBoard`, which can share it.
        update_freq: `"epoch"`, or the number of batches between two points of a curve.
        sample: The most rows of a table to read at a time.
        labels: By the name of an `EmbeddingBag`, a label for each of its rows, such as the result
            of `get_vocabulary()`. By default ids and keys are their own labels.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        update_freq: str | int = "epoch",
        *,
        sample: int = 1000,
        labels: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        super().__init__()
        if importlib.util.find_spec("tensorboard") is None:
            raise ImportError("The Tables callback needs TensorBoard: pip install tensorboard")
        self._directory = os.path.join(log_dir, "tables")
        self._every = None if update_freq == "epoch" else integer("update_freq", update_freq)
        self._sample = integer("sample", sample)
        self._labels = {name: np.asarray(own, object) for name, own in (labels or {}).items()}
        self._written_at = 0

    def on_train_begin(self, logs: Any = None) -> None:
        tables = _samples.tables_of(self.model)
        for name in self._labels:
            if tables and not isinstance(tables.get(name), EmbeddingBag):
                fixed = [key for key, own in tables.items() if isinstance(own, EmbeddingBag)]
                raise ValueError(f"labels has {name!r}, but the fixed tables are {fixed}.")
        self._writer = tf.summary.create_file_writer(self._directory)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._every and (step := self._step()) // self._every != self._written_at // self._every:
            self._write_curves(step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (step := self._step()) != self._written_at:
            self._write_curves(step)
        samples = {}
        for name, table in _samples.tables_of(self.model).items():
            if len(ids := _samples.foremost(table, self._sample)):
                samples[name] = _samples.rows(table, ids), self._labels_of(name, table, ids)
        _projector.write(self._directory, samples)

    def on_train_end(self, logs: Any = None) -> None:
        self._writer.close()

    def _step(self) -> int:
        """The optimizer's, so that the curves go on through several calls of `fit`."""
        return int(self.model.optimizer.iterations.numpy())

    def _write_curves(self, step: int) -> None:
        with self._writer.as_default(step):
            for name, table in _samples.tables_of(self.model).items():
                for subject, value in (
                    table.stats() if isinstance(table, DynamicTable) else {}
                ).items():
                    tf.summary.scalar(f"{name}/{subject}", value)
                rows = _samples.rows(table, _samples.spread(table, self._sample))
                if len(rows := rows[np.isfinite(rows).all(axis=1)]):
                    tf.summary.histogram(f"{name}/values", rows)
                    tf.summary.histogram(f"{name}/lengths", np.linalg.norm(rows, axis=1))
        self._writer.flush()
        self._written_at = step

    def _labels_of(self, name: str, table: _samples.Table, ids: tf.Tensor) -> Any:
        if isinstance(table, DynamicTable):
            return table.storage.strings(ids).numpy()
        given = self._labels.get(name, ())
        return [given[i] if i < len(given) else i for i in ids.numpy()]
