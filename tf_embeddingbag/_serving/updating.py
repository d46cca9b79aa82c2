"""The signature through which a server takes a delta."""

import functools
import uuid
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._deltas import format
from tf_embeddingbag._deltas.chain import chain_of, layers_with_derived_state
from tf_embeddingbag._deltas.format import Piece
from tf_embeddingbag._deltas.weights import Keyed, Numbered, write_rows
from tf_embeddingbag._framework import tf_variables
from tf_embeddingbag._framework.tf_variables import ResourceVariable
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag.dynamic._storage import Storage

SIGNATURE = "apply_delta"


class Updater:
    def __init__(self, model: keras.Layer) -> None:
        """Before any weight is copied, so that the next delta has whatever changes meanwhile."""
        self.chain = chain_of(model).following(model)
        self._stamp = ResourceVariable(
            self.chain.stamp_for_export(), trainable=False, dtype=tf.int64, name="stamp"
        )
        self._model = model

    def trace(self, signatures: Sequence[Any], copies: dict[Storage, Any]) -> Any:
        """It writes only the weights that the other signatures read."""
        self._refuse_other_weights(signatures, copies)
        captured = {id(tensor) for own in signatures for tensor in own.captured_inputs}

        def apply_delta(delta: tf.Tensor) -> dict[str, tf.Tensor]:
            # Or a repeat of one delta could pass the check, and then write over the next.
            lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=uuid.uuid4().hex))
            with tf.control_dependencies([lock]):
                last = self._stamp.read_value()
            stamp, pieces = format.read(delta, self.chain.shapes, last)
            pairs = list(zip(self.chain.weights, pieces, strict=True))
            with tf.control_dependencies([stamp]), asserting(self._constants_stay(pairs)):
                writes = [
                    _write_keys(weight, piece, captured, copies)
                    if isinstance(weight, Keyed)
                    else _write_rows(weight, piece, captured)
                    for weight, piece in pairs
                ]
            with tf.control_dependencies(writes):
                moved = self._stamp.assign(stamp, read_value=False)
            with tf.control_dependencies([moved]):
                unlocked = tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
            with tf.control_dependencies([unlocked]):
                return {"stamp": tf.identity(stamp)}

        function = tf.function(apply_delta, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([], tf.string, "delta"))

    def _refuse_other_weights(self, signatures: Sequence[Any], copies: dict[Storage, Any]) -> None:
        known = set(map(_handle_of, self._model.weights))
        storages = [weight.storage for weight in self.chain.weights if isinstance(weight, Keyed)]
        others = [storage.shards[0].name for storage in copies if storage not in storages]
        for own in signatures:
            others += [
                each.name for each in own.trainable_variables if _handle_of(each) not in known
            ]
        if others:
            raise ValueError(
                f"A signature reads {others[0]}, which no delta would reach: it is not a weight of "
                f"{self._model.name}. Export a model that holds the layers of all signatures."
            )

    def _constants_stay(self, pairs: Sequence[tuple[Any, Piece]]) -> list[Check]:
        layers = layers_with_derived_state(self._model)
        derived, checks = {id(each) for layer in layers for each in layer.weights}, []
        for weight, piece in pairs:
            if id(first := weight.variables[0]) in derived and weight.shape.dtype.is_floating:
                with tf.init_scope():
                    now = weight.read(None).values.numpy()
                stays = tf.reduce_all(tf.equal(tf.gather(now, piece.ids), piece.values))
                text = f"The delta changes {first.path}, a constant in this export. Export again."
                checks.append(Check(stays, [text]))
        return checks


def _handle_of(variable: Any) -> int:
    return id(tf_variables.variable_or_tensor(variable).handle)


def _write_rows(weight: Numbered, piece: Piece, captured: set[int]) -> tf.Operation:
    """A table is written in place. Any other weight would then be copied for each request."""
    writes = []
    for shard, (ids, values) in zip(weight.shards, weight.shares(piece), strict=True):
        with tf.init_scope():
            is_read = id(shard.handle) in captured
        if is_read:
            tf_variables.watched_handle(shard)
            write = functools.partial(write_rows, shard, ids, values, bool(marks.marks_of(shard)))
            writes.append(tf.cond(tf.size(ids) > 0, write, tf.no_op))
    return tf.group(writes)


def _write_keys(
    weight: Keyed, piece: Piece, captured: set[int], copies: dict[Storage, Any]
) -> tf.Operation:
    storage = weight.storage
    if storage not in copies and id(storage.handles[0]) not in captured:
        return tf.no_op()
    edit = functools.partial(copies.get(storage, storage).edit, *piece[:3], seed=piece.seed)
    return tf.group(tf.cond(piece.is_whole, lambda: edit(clear=True), lambda: edit(clear=False)))
