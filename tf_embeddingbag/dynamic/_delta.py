"""The changes to a dynamic table between two moments, and their file."""

import dataclasses
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._library import ops
from tf_embeddingbag.dynamic._storage import Storage

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Delta:
    """What `DynamicTable.export_delta` returns.

    Attributes:
        keys: Those whose rows were set or trained, as int64.
        values: Their rows.
        removed_keys: Those that were removed, evicted or expired.
        key_dtype: The name of the table's key type.
        seed: That of the table's first values.
        stamp: Names this delta.
        follows: The stamp of the one before, or None if this one holds the whole table.
    """

    keys: tf.Tensor
    values: tf.Tensor
    removed_keys: tf.Tensor
    key_dtype: str
    seed: int
    stamp: int
    follows: int | None


def take(storage: Storage, full: bool) -> Delta:
    _check_eager("export_delta")
    follows = None if full else storage.exported_delta
    storage.exported_delta = None  # Until all shards have answered.
    shares = [
        ops.dynamic_table_take_changes(handle, T=storage.options.dtype, full=follows is None)
        for handle in storage.handles
    ]
    if follows is not None and any(share.is_full for share in shares):
        return take(storage, full=True)
    keys, values, removed = (tf.concat([share[i] for share in shares], axis=0) for i in range(3))
    storage.exported_delta = stamp = secrets.randbits(63)
    key_dtype = storage.options.key_dtype.name
    return Delta(keys, values, removed, key_dtype, int(storage.seed()), stamp, follows)


def apply(storage: Storage, delta: Delta) -> None:
    _check_eager("apply_delta")
    options = storage.options
    found = f"{delta.key_dtype} keys and rows of {delta.values.shape[-1]} {delta.values.dtype.name}"
    wanted = f"{options.key_dtype.name} keys and rows of {options.dim} {options.dtype.name}"
    if found != wanted:
        raise ValueError(f"The delta has {found}, but the table has {wanted}.")
    if (
        None not in (delta.follows, storage.applied_delta)
        and delta.follows != storage.applied_delta
    ):
        raise ValueError(
            "The delta does not follow the last one that this table took: one was missed, repeated "
            "or is from another table. Apply them in order, or one from export_delta(full=True)."
        )
    storage.edit(delta.keys, delta.values, delta.removed_keys, delta.follows is None, delta.seed)
    storage.applied_delta = delta.stamp


def write(delta: Delta, path: str | os.PathLike[str]) -> None:
    """Readers of `path` see the old file or the new one, never a part."""
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(
                file,
                version=_VERSION,
                keys=delta.keys.numpy(),
                # As bytes, because NumPy's files have no bfloat16.
                values=np.asarray(delta.values).view(np.uint8),
                removed_keys=delta.removed_keys.numpy(),
                dtypes=[delta.key_dtype, delta.values.dtype.name],
                numbers=[delta.seed, delta.stamp, -1 if delta.follows is None else delta.follows],
            )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Delta:
    with open(path, "rb") as file:
        try:
            return _parse(np.lib.npyio.NpzFile(file))
        except Exception as error:  # Each parser and decompressor has errors of its own.
            raise ValueError(f"{os.fspath(path)} is not a whole delta file: {error}") from error


def _parse(archive: Any) -> Delta:
    if damaged := archive.zip.testzip():
        raise ValueError(f"The checksum of {damaged} does not match.")
    if archive["version"] != _VERSION:
        raise ValueError(f"Its version, {archive['version']}, needs a later tf_embeddingbag.")
    key_dtype, dtype = archive["dtypes"].tolist()
    seed, stamp, follows = archive["numbers"].tolist()
    keys, removed = (tf.constant(archive[name], tf.int64) for name in ("keys", "removed_keys"))
    values = tf.constant(archive["values"].view(tf.as_dtype(dtype).as_numpy_dtype))
    if values.shape[:-1] != keys.shape or (keys.shape.rank, removed.shape.rank) != (1, 1):
        raise ValueError("Its keys and values do not match.")
    return Delta(keys, values, removed, key_dtype, seed, stamp, None if follows < 0 else follows)


def _check_eager(method: str) -> None:
    if not tf.executing_eagerly():
        raise RuntimeError(f"{method} runs eagerly. Call it outside tf.function.")
