"""A write that stops at any point leaves the old file or the new one."""

import os
import shutil

import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, model_of
from tf_embeddingbag._framework import files


def export(path, value):
    """The table holds the value, and so does the graph, so that a mix of two gives another sum."""
    bag = eb.EmbeddingBag(1, 1, weights=[[value]])
    eb.export(lambda ids: bag(ids) + 10.0 * value, path, [tf.TensorSpec([1, 1], tf.int64)])


def answer(path):
    if not (path / "saved_model.pb").exists():
        return None
    loaded = tf.saved_model.load(path)
    return float(loaded.serve([[0]])[0, 0])


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_export_is_never_a_mix_of_two(can_exchange, tmp_path, monkeypatch):
    path, moments = tmp_path / "model", []
    export(path, 1)
    (path / "assets.extra").mkdir()
    (path / "assets.extra/warm-up").write_text("mine")

    def then_look(function):
        def call(*arguments):
            function(*arguments)
            moments.append(shutil.copytree(path, tmp_path / f"moment {len(moments)}"))

        return call

    monkeypatch.setattr(files, "sync", then_look(files.sync))
    monkeypatch.setattr(tf.saved_model, "save", then_look(tf.saved_model.save))
    if not can_exchange:
        monkeypatch.setattr(files, "_RENAME_EXCHANGE", 1 << 20)  # As NFS refuses the real one.
    export(path, 2)
    answers = [answer(moment) for moment in moments]
    assert (answers[0], answers[-1]) == (11, 22)
    assert set(answers) == ({11, 22} if can_exchange else {11, None, 22})
    assert (path / "assets.extra/warm-up").read_text() == "mine"
    assert not list(tmp_path.glob(".*"))


def test_a_failed_export_leaves_the_last_and_a_killed_one_is_swept_up(tmp_path, monkeypatch):
    export(tmp_path / "model", 1)
    (tmp_path / ".model.partial/variables").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("The disk is full.")))
        with pytest.raises(OSError, match="full"):
            export(tmp_path / "model", 2)
    assert answer(tmp_path / "model") == 11
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


def test_links_the_working_directory_and_other_file_systems(tmp_path, monkeypatch):
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    export(tmp_path / "link", 1)
    assert ((tmp_path / "link").is_symlink(), answer(real)) == (True, 11)
    monkeypatch.chdir(real)
    export(".", 2)
    assert (os.path.exists("saved_model.pb"), answer(real)) == (True, 22)
    for value in (1, 3):
        export("ram://exports/model", value)
    loaded = tf.saved_model.load("ram://exports/model")
    assert loaded.serve([[0]]) == 33


@pytest.mark.parametrize("kind", ["delta", "export", "tfra"])
def test_files_are_on_the_disk_before_they_replace_any(kind, tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync

    def note(descriptor):
        fsync(descriptor)
        if ".partial" in os.readlink(f"/proc/self/fd/{descriptor}"):
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    if kind == "delta":
        make_table().export_delta(tmp_path / "delta")
    elif kind == "export":
        eb.export(model_of(eb.EmbeddingBag(2, 2)), tmp_path / "model")
    else:
        eb.compat.tfra.Variable(name="items").save_to_file_system(str(tmp_path))
    written = {path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}
    assert written
    assert written <= synced
