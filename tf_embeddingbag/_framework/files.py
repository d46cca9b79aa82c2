"""Replaces files and directories, so that a crash or a loss of power leaves the old or the new."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import tensorflow as tf

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def is_local(path: str) -> bool:
    return "://" not in path


def sync(path: str | Path) -> None:
    """Waits until a file, or the list of a directory, is on the disk."""
    if is_local(os.fspath(path)):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields where to write."""
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(partial.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_directory(path: str, entries: Collection[str], marker: str) -> Iterator[str]:
    """Yields where to write. Of what the directory holds, `entries` are replaced and the rest stay.

    Where it cannot be replaced in one step, it lacks the entry `marker` until it is whole again.
    """
    if tf.io.gfile.exists(path) and not tf.io.gfile.isdir(path):
        raise NotADirectoryError(f"{path} is a file, and not a directory.")
    tf.io.gfile.makedirs(path)
    is_movable = is_local(path) and _is_movable(Path(path := os.path.realpath(path)))
    parent, name = os.path.split(path)
    partial = os.path.join(parent if is_movable else path, f".{name}.partial")
    _remove(partial)
    try:
        yield partial
        for directory, _, files in os.walk(partial):
            for entry in (*files, ""):
                sync(os.path.join(directory, entry))
        if is_movable and _exchange(partial, path, entries):
            sync(parent)
        else:
            _move_entries(partial, path, entries, marker)
    finally:
        _remove(partial)


def _is_movable(directory: Path) -> bool:
    """Not if this process works in it, because it would be left in the one that is deleted."""
    is_free = not (os.path.ismount(directory) or Path.cwd().is_relative_to(directory))
    return is_free and os.access(directory.parent, os.W_OK)


def _exchange(new: str, old: str, entries: Collection[str]) -> bool:
    """Returns False if the file system cannot link the entries that stay, or swap directories."""
    try:
        shutil.copytree(
            old,
            new,
            symlinks=True,
            ignore=lambda directory, _: entries if directory == old else (),
            copy_function=os.link,
            dirs_exist_ok=True,
        )
    except OSError:
        return False
    sync(new)
    paths = (_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old))
    return bool(ctypes.CDLL(None).renameat2(*paths, _RENAME_EXCHANGE) == 0)


def _move_entries(new: str, old: str, entries: Collection[str], marker: str) -> None:
    _remove(os.path.join(old, marker))
    for entry in sorted(entries, key=lambda entry: entry == marker):
        sync(old)
        _remove(os.path.join(old, entry))
        _move(os.path.join(new, entry), os.path.join(old, entry))
    sync(old)


def _move(source: str, target: str) -> None:
    """File by file, because object stores cannot rename a directory."""
    if tf.io.gfile.isdir(source):
        tf.io.gfile.makedirs(target)
        for entry in tf.io.gfile.listdir(source):
            _move(os.path.join(source, entry), os.path.join(target, entry))
        sync(target)
    elif tf.io.gfile.exists(source):
        tf.io.gfile.rename(source, target)


def _remove(path: str) -> None:
    if tf.io.gfile.isdir(path) and not os.path.islink(path):
        tf.io.gfile.rmtree(path)
    elif tf.io.gfile.exists(path):
        tf.io.gfile.remove(path)
