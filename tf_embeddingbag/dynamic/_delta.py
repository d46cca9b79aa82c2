"""The changes to a dynamic table between two moments, and their file."""

import dataclasses
import os
import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import files
from tf_embeddingbag.dynamic._storage import NO_STAMP, UNRECORDED, Storage

_VERSION = 2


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
        version: Of its format.
        strings: Those of `keys`, from a table with `keep_strings`.
        shared_row: From a table with `unseen="shared"`.
    """

    keys: tf.Tensor
    values: tf.Tensor
    removed_keys: tf.Tensor
    key_dtype: str
    seed: int
    stamp: int
    follows: int | None
    version: int = _VERSION
    strings: tf.Tensor | None = None
    shared_row: tf.Tensor | None = None


def export(
    storage: Storage, shared_row: Any, path: str | os.PathLike[str] | None, full: bool
) -> Delta:
    check_eager("export_delta")
    last = storage.stamps().exported
    storage.set_stamps(exported=NO_STAMP)  # If this fails, the next delta makes up for it.
    delta = _take(storage, None if full or last == NO_STAMP else last)
    if storage.options.keep_strings:
        delta = dataclasses.replace(delta, strings=storage.strings(delta.keys))
    if shared_row is not None:
        delta = dataclasses.replace(delta, shared_row=tf.constant(shared_row.numpy()))
    if path is not None:
        _write(delta, path)
    storage.set_stamps(exported=delta.stamp)
    return delta


def _take(storage: Storage, follows: int | None) -> Delta:
    shares = storage.take_changes(full=follows is None)
    if follows is not None and any(share.is_full for share in shares):
        return _take(storage, None)
    keys, values, removed = (tf.concat([share[i] for share in shares], axis=0) for i in range(3))
    key_dtype, stamp = storage.options.key_dtype.name, secrets.randbits(63)
    return Delta(keys, values, removed, key_dtype, int(storage.seed()), stamp, follows)


def apply(storage: Storage, shared_row: Any, delta: Delta) -> None:
    check_eager("apply_delta")
    options = storage.options
    found = f"{delta.key_dtype} keys and rows of {delta.values.shape[-1]} {delta.values.dtype.name}"
    wanted = f"{options.key_dtype.name} keys and rows of {options.dim} {options.dtype.name}"
    if found != wanted:
        raise ValueError(f"The delta has {found}, but the table has {wanted}.")
    stamps = storage.stamps()
    # Version 1 of a saved table does not say which delta comes next, and only one of its time can.
    is_unknowable = stamps.applied == UNRECORDED and delta.version == 1
    if delta.follows not in (None, *stamps) and not is_unknowable:
        raise ValueError(
            "The delta does not follow the last one that this table holds: one was missed, "
            "repeated or is from another table. Apply them in order, starting with the first or "
            "with one from export_delta(full=True)."
        )
    storage.edit(delta.keys, delta.values, delta.removed_keys, delta.follows is None, delta.seed)
    if options.keep_strings and delta.strings is not None:
        storage.keep_strings(delta.strings)
    if shared_row is not None and delta.shared_row is not None:
        shared_row.assign(delta.shared_row)
    storage.set_stamps(applied=delta.stamp)
    if delta.follows == stamps.exported:  # This is a restored copy of the table that gave it.
        storage.set_stamps(exported=NO_STAMP)


def _write(delta: Delta, path: str | os.PathLike[str]) -> None:
    optional: dict[str, Any] = {}
    if delta.strings is not None:
        optional["strings"] = np.frombuffer(b"".join(delta.strings.numpy()), np.uint8)
        optional["string_lengths"] = tf.strings.length(delta.strings).numpy()
    if delta.shared_row is not None:
        optional["shared_row"] = np.asarray(delta.shared_row).view(np.uint8)
    with files.replacing_file(path) as partial, partial.open("wb") as file:
        np.savez(
            file,
            version=delta.version,
            keys=delta.keys.numpy(),
            # As bytes, because NumPy's files have no bfloat16.
            values=np.asarray(delta.values).view(np.uint8),
            removed_keys=delta.removed_keys.numpy(),
            dtypes=[delta.key_dtype, delta.values.dtype.name],
            numbers=[delta.seed, delta.stamp, -1 if delta.follows is None else delta.follows],
            **optional,
        )


def read(path: str | os.PathLike[str]) -> Delta:
    with open(path, "rb") as file:
        try:
            return _parse(np.lib.npyio.NpzFile(file))
        except Exception as error:  # Each parser and decompressor has errors of its own.
            raise ValueError(f"{os.fspath(path)} is not a whole delta file: {error}") from error


def _parse(archive: Any) -> Delta:
    if damaged := archive.zip.testzip():
        raise ValueError(f"The checksum of {damaged} does not match.")
    if (version := archive["version"].item()) not in range(1, _VERSION + 1):
        raise ValueError(f"Its version, {version}, needs a later tf_embeddingbag.")
    key_dtype, dtype = archive["dtypes"].tolist()
    seed, stamp, follows = archive["numbers"].tolist()
    keys, removed = (tf.constant(archive[name], tf.int64) for name in ("keys", "removed_keys"))
    element = tf.as_dtype(dtype).as_numpy_dtype
    values = tf.constant(archive["values"].view(element))
    if values.shape[:-1] != keys.shape or (keys.shape.rank, removed.shape.rank) != (1, 1):
        raise ValueError("Its keys and values do not match.")
    follows = None if follows < 0 else follows
    strings = shared_row = None
    if "strings" in archive:
        text, lengths = archive["strings"].tobytes(), archive["string_lengths"].astype(np.int64)
        strings = tf.strings.substr(text, np.cumsum(lengths) - lengths, lengths)
    if "shared_row" in archive:
        shared_row = tf.reshape(archive["shared_row"].view(element), [1, values.shape[1]])
    return Delta(
        keys, values, removed, key_dtype, seed, stamp, follows, version, strings, shared_row
    )


def check_eager(method: str) -> None:
    if not tf.executing_eagerly():
        raise RuntimeError(f"{method} runs eagerly. Call it outside tf.function.")
