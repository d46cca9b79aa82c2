"""The files of Recommenders-Addons."""

import os
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag.compat._core import sync


def read_table(
    path: str | os.PathLike[str],
    name: str,
    dim: int,
    key_dtype: Any = tf.int64,
    value_dtype: Any = tf.float32,
) -> tuple[Any, Any]:
    """Returns the keys and values of a table that Recommenders-Addons saved, for `upsert`.

    Args:
        path: A directory of its `save_to_file_system`, or the prefix of a checkpoint.
        name: The variable's, with its scope.
        dim: With the two types, it says how to read files that have no header.
    """
    path = os.fspath(path)
    key_type, value_type = (tf.as_dtype(kind).as_numpy_dtype for kind in (key_dtype, value_dtype))
    if tf.io.gfile.isdir(path):
        shards = [
            (_read_array(_keys_file(stem), key_type), _read_array(f"{stem}-values", value_type))
            for stem in (
                os.path.join(path, s) for s in _stems(tf.io.gfile.listdir(path), name, path)
            )
        ]
    else:
        reader = tf.train.load_checkpoint(path)
        shards = [
            (reader.get_tensor(f"{stem}-keys"), reader.get_tensor(f"{stem}-values"))
            for stem in _stems(list(reader.get_variable_to_shape_map()), name, path)
        ]
    for keys, values in shards:
        if values.size != len(keys) * dim or (keys.dtype, values.dtype) != (key_type, value_type):
            raise ValueError(
                f"{name} in {path} is cut short, or does not have {np.dtype(key_type)} keys and "
                f"rows of {dim} {np.dtype(value_type)}."
            )
    keys, values = (np.concatenate([shard[i].ravel() for shard in shards]) for i in range(2))
    return keys, values.reshape(-1, dim)


def write_files(stem: str, keys: Any, values: Any) -> None:
    """Renaming the values commits both files. If it stops before that, the old ones are whole."""
    tf.io.gfile.makedirs(directory := os.path.dirname(stem))
    if (earlier := _keys_file(stem)) != f"{stem}-keys":
        tf.io.gfile.rename(earlier, f"{stem}-keys", overwrite=True)
    files = {f"{stem}-values": values, f"{stem}-keys": keys}
    for path, array in files.items():
        with tf.io.gfile.GFile(f"{path}.partial", "wb") as file:
            file.write(array.tobytes())
        sync(f"{path}.partial")
    for path in files:
        sync(directory)  # What a reader infers from the names holds only in this order.
        tf.io.gfile.rename(f"{path}.partial", path, overwrite=True)
    sync(directory)


def _keys_file(stem: str) -> str:
    """A writer that stopped between its two renames has left the keys under their first name."""
    keys, values = f"{stem}-keys.partial", f"{stem}-values.partial"
    return keys if tf.io.gfile.exists(keys) and not tf.io.gfile.exists(values) else f"{stem}-keys"


def _stems(entries: list[str], name: str, path: str) -> list[str]:
    """The names of the table's shards among those of files or tensors, without "-keys"."""
    flat, escaped = name.replace("/", "_"), name.replace(".", "..").replace("/", ".S")
    by_name = rf"(.*/)?{re.escape(flat)}_mht_\d+of(?P<shards>\d+)(_rank\d+_size(?P<ranks>\d+))?"
    by_object = rf".*/tables_of_{re.escape(escaped)}/\d+/\.ATTRIBUTES/table"
    matches = [
        m for entry in entries if (m := re.fullmatch(f"({by_name}|{by_object})-keys", entry))
    ]
    if not matches:
        raise ValueError(f"{path} holds no table named {name}.")
    expected = {int(m["shards"]) * int(m["ranks"] or 1) for m in matches if m["shards"]}
    if expected - {len(matches)}:
        raise ValueError(
            f"{path} holds {len(matches)} shards of {name}, which were saved as {sorted(expected)}."
        )
    return sorted(match[1] for match in matches)


def _read_array(path: str, dtype: Any) -> Any:
    with tf.io.gfile.GFile(path, "rb") as file:
        data = file.read()
    if len(data) % np.dtype(dtype).itemsize:
        raise ValueError(f"{path} is cut short, or does not hold {np.dtype(dtype)}.")
    return np.frombuffer(data, dtype)
