"""The signature through which a server takes a delta."""

import functools
import uuid
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._deltas import encoding
from tf_embeddingbag._deltas.chain import chain_of, layers_with_derived_state
from tf_embeddingbag._deltas.encoding import Piece
from tf_embeddingbag._deltas.weights import Keyed, Numbered, write_rows
from tf_embeddingbag._framework import tf_variables
from tf_embeddingbag._framework.tf_variables import ResourceVariable
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag.dynamic._storage import Storage

SIGNATURE = "apply_delta"


class Updater:
    def __init__(self, model: keras.Layer) -> None:
        """Before any weight is copied, so that the next delta has whatever changes meanwhile."""
        self.chain = chain_of(model).attached_to(model)
        self._first_stamp, changes = self.chain.place_of_export()
        self._stamp = _variable(self._first_stamp, "stamp")
        self._ahead = [ids if ids is None else _variable(ids, "ahead") for ids in changes]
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
            stamp, pieces = encoding.read(delta, self.chain.shapes, last)
            pairs = list(zip(self.chain.weights, pieces, strict=True))
            checks = [self._covers_what_is_ahead(pieces, last), *self._constants_stay(pairs)]
            with tf.control_dependencies([stamp]), asserting(checks):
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
        read = [each for own in signatures for each in own.variables]
        learned = [each for each in read if each.trainable or marks.marks_of(each)]
        others += [each.name for each in learned if _handle_of(each) not in known]
        if others:
            raise ValueError(
                f"A signature reads {others[0]}, which no delta would reach: it is not a weight of "
                f"{self._model.name}. Export a model that holds the layers of all signatures."
            )

    def _covers_what_is_ahead(self, pieces: Sequence[Piece], last: tf.Tensor) -> Check:
        """A trainer that went back to before the export would leave those rows as they are here."""
        is_first, covered = tf.equal(last, self._first_stamp), []
        for ahead, piece in zip(self._ahead, pieces, strict=True):
            is_covered = piece.is_whole | ~is_first
            if ahead is not None:
                named = tf.concat([piece.ids, piece.removed], axis=0)
                count = tf.where(is_covered, 0, tf.size(named))
                due = ahead[: tf.where(is_covered, 0, ahead.shape[0])]
                is_covered = tf.equal(tf.size(tf.raw_ops.ListDiff(x=due, y=named[:count]).out), 0)
            covered.append(is_covered)
        text = (
            "This export holds training that the delta's trainer has lost. Export again, or apply "
            "a delta from export_delta(model, full=True)."
        )
        return Check(tf.reduce_all(covered), [text])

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


def _variable(value: Any, name: str) -> tf.Variable:
    return ResourceVariable(value, trainable=False, dtype=tf.int64, name=name)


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
    edit = functools.partial(copies.get(storage, storage).edit, *piece.arrays, seed=piece.seed)
    return tf.group(tf.cond(piece.is_whole, lambda: edit(clear=True), lambda: edit(clear=False)))
