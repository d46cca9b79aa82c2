"""The files of TensorBoard's embedding projector."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf


def write(directory: str, samples: Mapping[str, tuple[Any, Iterable[Any]]]) -> None:
    """From each table's rows and their labels. Files go by number, since a name may be any text."""
    from tensorboard.plugins import projector  # Nothing else needs TensorBoard.

    config = projector.ProjectorConfig()
    for number, (name, (rows, labels)) in enumerate(samples.items()):
        paths = {"tensor_path": f"rows_{number}.tsv", "metadata_path": f"labels_{number}.tsv"}
        config.embeddings.add(tensor_name=name, tensor_shape=rows.shape, **paths)
        with tf.io.gfile.GFile(os.path.join(directory, paths["tensor_path"]), "w") as file:
            np.savetxt(file, rows, "%.9g", "\t")
        with tf.io.gfile.GFile(os.path.join(directory, paths["metadata_path"]), "w") as file:
            file.write("".join(f"{_on_one_line(label)}\n" for label in labels))
    projector.visualize_embeddings(directory, config)


def _on_one_line(label: Any) -> str:
    """The projector would take a tab for a second column, and pass over a blank line."""
    text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    return text if text.isprintable() and text.strip() else repr(text)
