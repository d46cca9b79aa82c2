"""Faults in saving and loading that `make stress` has found."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.dynamic_tables import contents, make_table


@pytest.mark.parametrize("method", [8, 12, 14, 99])
def test_a_delta_that_seems_compressed_is_refused(method, tmp_path):
    table, path = make_table(), tmp_path / "delta"
    table.upsert(np.arange(3000), np.ones([3000, 2]))
    table.export_delta(path)
    data = bytearray(path.read_bytes())
    data[
        data.rindex(b"PK\1\2", 0, data.rindex(b"keys.npy", 0, data.rindex(b"values.npy"))) + 10
    ] = method
    path.write_bytes(data)
    with pytest.raises(ValueError, match="not a whole delta file"):
        table.apply_delta(path)


class Killed(Exception):
    pass


@pytest.mark.parametrize("moments", list(itertools.product(range(4), range(5))))
def test_interrupted_saves_to_the_file_system_leave_a_whole_one(moments, tmp_path, monkeypatch):
    """Two in a row, each before one of its writes and renames. All have as many keys."""
    table, left = eb.compat.tfra.Variable(name="items"), -1

    def mortal(function):
        def call(*arguments, **options):
            nonlocal left
            if (left := left - 1) == -1:
                raise Killed
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(tf.io.gfile.GFile, "write", mortal(tf.io.gfile.GFile.write))
    monkeypatch.setattr(tf.io.gfile, "rename", mortal(tf.io.gfile.rename))
    newest = 0
    for version, left in enumerate([-1, *moments, -1]):  # noqa: B007
        table.clear()
        table.upsert([version], [[version]])
        try:
            table.save_to_file_system(str(tmp_path))
            allowed = [version]
        except Killed:
            allowed = [newest, version]
        table.clear()
        table.load_from_file_system(str(tmp_path))
        ((newest, row),) = contents(table).items()
        assert (newest in allowed, row) == (True, [newest])
    assert len(list(tmp_path.iterdir())) == 2
