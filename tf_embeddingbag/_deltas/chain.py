"""A model's place in a chain of deltas, and the two functions that move it on."""

import base64
import io
import os
import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._deltas import encoding
from tf_embeddingbag._deltas.encoding import NO_STAMP, Shape
from tf_embeddingbag._deltas.weights import NO_IDS, Keyed, Numbered, variables_of, weight_of
from tf_embeddingbag._framework import files, keras_layers
from tf_embeddingbag.dynamic._delta import check_eager

NAME = "delta_chain"  # In a model's files.
_VERSION = 1


def export_delta(
    model: keras.Layer, path: str | os.PathLike[str] | None = None, *, full: bool = False
) -> bytes:
    """Returns what has changed in a model since its last delta, and writes it to any `path`.

    The first delta holds the whole model, unless an updatable export has begun the chain. So does
    one with `full`, which a copy takes even after a gap.
    """
    check_eager("export_delta")
    chain = chain_of(model).attached_to(model)
    follows, stamp = NO_STAMP if full else chain.stamp, chain.next_stamp()
    changes = [weight.changed() for weight in chain.weights]
    pairs = zip(chain.weights, changes, strict=True)
    pieces = [weight.read(None if follows == NO_STAMP else ids) for weight, ids in pairs]
    delta = encoding.write(chain.shapes, pieces, stamp, follows)
    if path is not None:
        with files.replacing_file(path) as partial:
            partial.write_bytes(delta)
    chain.arrive_at(stamp)
    chain.is_source = True
    return delta


def apply_delta(model: keras.Layer, delta: bytes | str | os.PathLike[str]) -> None:
    """Catches up with another model, from what its `export_delta` returned or wrote.

    Raises:
        ValueError: The delta is damaged, does not fit or is out of order, or the model has changes
            of its own that the delta would leave. Nothing is changed.
    """
    check_eager("apply_delta")
    chain = chain_of(model).attached_to(model)
    stamp, pieces = encoding.read(_as_tensor(delta), chain.shapes, chain.stamp)
    pairs = list(zip(chain.weights, pieces, strict=True))
    for weight, piece in pairs:
        own, named = weight.changed(), np.concatenate([piece.ids, piece.removed])
        if not piece.is_whole and (own is None or not np.isin(own, named).all()):
            raise ValueError(
                f"{weight.variables[0].path} has changed since this model's last delta, and would "
                "not become the trainer's. Apply a new one from export_delta(model, full=True)."
            )
    for weight, piece in pairs:
        weight.write(piece)
    chain.arrive_at(int(stamp))
    changed = {id(weight.variables[0]) for weight, piece in pairs if len(piece.ids)}
    for layer in layers_with_derived_state(model):
        if changed & set(map(id, layer.weights)):
            layer.finalize_state()
            keras_layers.forget_traces(layer)


def _as_tensor(delta: Any) -> tf.Tensor:
    if isinstance(delta, bytes):
        return tf.constant(delta)
    if not isinstance(delta, (str, os.PathLike)):
        raise TypeError(f"delta must be bytes or a path, not a {type(delta).__name__}.")
    return tf.io.read_file(os.path.realpath(delta, strict=True))


def layers_with_derived_state(model: keras.Layer) -> Iterator[Any]:
    """Such as `Normalization`, which computes with constants that it has made of its weights."""
    return (each for each in keras_layers.all_layers(model) if hasattr(each, "finalize_state"))


class Chain(tf.train.experimental.PythonState):
    """The model is as it was at the delta with this `stamp`, but for what its weights list."""

    def __init__(self) -> None:
        self.stamp = NO_STAMP
        self.weights: list[Numbered | Keyed] = []
        self.is_source = False  # Copies rely on this stamp, so loading a file does not move it.
        self._loaded: str | bytes | None = None

    @property
    def shapes(self) -> list[Shape]:
        return [weight.shape for weight in self.weights]

    def is_current(self) -> bool:
        return all(weight.is_current() for weight in self.weights)

    def attached_to(self, model: keras.Layer) -> "Chain":
        """Starts anew if the model has other weights now, as after `quantize` or `resize`."""
        if not (variables := variables_of(model)):
            raise ValueError(f"{model.name} has no weights yet. Call, fit or load it first.")
        known = [id(each) for weight in self.weights for each in weight.variables]
        if known != [id(each) for shards in variables for each in shards] or not self.is_current():
            self.stamp, self.weights = NO_STAMP, list(map(weight_of, variables))
        return self

    def next_stamp(self) -> int:
        """The time, by which a copy tells a new whole delta from an old one."""
        return max(time.time_ns(), self.stamp + 1)

    def arrive_at(self, stamp: int) -> None:
        self.stamp = stamp
        for weight in self.weights:
            weight.set_changed(NO_IDS)

    def place_of_export(self) -> tuple[int, list[Any]]:
        """Its stamp, and for each weight the changes that it holds beyond that."""
        changes = [weight.changed() for weight in self.weights]
        if self.stamp != NO_STAMP:
            return self.stamp, changes
        self.arrive_at(self.next_stamp())
        return self.stamp, [NO_IDS] * len(changes)

    def serialize(self) -> str:
        with tf.init_scope():
            changes = {f"changed_{i}": weight.changed() for i, weight in enumerate(self.weights)}
            checksums = [weight.checksum() for weight in self.weights]
        numbers = [_VERSION, self.stamp, encoding.layout_of(self.shapes)]
        known = {name: ids for name, ids in changes.items() if ids is not None}
        np.savez(file := io.BytesIO(), numbers=numbers, checksums=checksums, **known)
        return base64.b64encode(file.getvalue()).decode()

    def deserialize(self, string_value: str | bytes) -> None:
        self._loaded = string_value

    def resume(self, model: keras.Layer) -> None:
        """Once the model is loaded. A weight that is not as it was saved counts as all changed."""
        loaded, self._loaded = self._loaded, None
        if loaded is None or self.is_source or not model.weights:
            return
        saved = np.load(io.BytesIO(base64.b64decode(loaded)))
        version, stamp, layout = saved["numbers"].tolist()[:3]
        self.attached_to(model).stamp = NO_STAMP
        if version != _VERSION or layout != encoding.layout_of(self.shapes):
            self.weights = []
            return
        for i, (weight, checksum) in enumerate(zip(self.weights, saved["checksums"], strict=True)):
            weight.changed()  # Its log starts here.
            weight.set_changed(saved.get(f"changed_{i}") if weight.checksum() == checksum else None)
        self.stamp = stamp


def chain_of(model: keras.Layer) -> Chain:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"Deltas are of a Keras model or layer, not of {model!r}.")
    chain: Chain = vars(model).setdefault("_delta_chain", Chain())
    return chain


def existing_chain(model: Any) -> Chain | None:
    return chain_of(model) if "_delta_chain" in getattr(model, "__dict__", ()) else None


def saved_children(model: Any) -> dict[str, Chain]:
    chain = existing_chain(model)
    return {NAME: chain} if chain and chain.stamp != NO_STAMP and chain.is_current() else {}
