"""A model's weights as deltas see them: rows that have numbers, or keys."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._deltas.encoding import Piece, Shape, checksums
from tf_embeddingbag._deltas.logs import Inbox
from tf_embeddingbag._framework import keras_layers, tf_variables
from tf_embeddingbag._tables import places
from tf_embeddingbag.dynamic._anchor import Anchor
from tf_embeddingbag.dynamic._keyed import KeyedTable

NO_IDS = np.zeros(0, np.int64)
# A list of changed keys may be this much longer than twice the table. As in table/table.cc.
_SPARE_CHANGES = 1 << 16


def variables_of(model: keras.Layer) -> list[places.Shards]:
    """In an order that depends neither on shards nor on how a layer's tables were listed."""
    weights = model.weights
    bare = {id(tf_variables.bare_variable(weight)) for weight in weights}
    for layer in keras_layers.all_layers(model):
        for name, own in vars(layer).items():
            if isinstance(own, tf.Variable) and own.trainable and id(own) not in bare:
                raise ValueError(
                    f"{layer.name}.{name} is a tf.Variable, which is no weight to Keras and would "
                    "be in no delta. Make it with add_weight."
                )
    return places.sorted_by_name(places.group_shards(weights))


def weight_of(variables: places.Shards) -> "Numbered | Keyed":
    return Keyed(variables) if isinstance(variables[0], Anchor) else Numbered(variables)


class Numbered:
    """A dense weight, or a fixed table in any number of shards. A scalar is one row."""

    def __init__(self, variables: places.Shards) -> None:
        self.variables = variables
        self.shards = list(map(tf_variables.variable_or_tensor, variables))
        if (first := self.shards[0]).dtype == tf.string:
            raise TypeError(f"A delta holds only numbers, but {variables[0].path} has strings.")
        sizes = [shard.shape[0] if shard.shape.rank else 1 for shard in self.shards]
        self._ranges = Partition(tuple(sizes)).ranges
        self.shape = Shape(sum(sizes), tuple(first.shape[1:]), first.dtype)
        self._inboxes = list(map(Inbox, self.shards))

    def is_current(self) -> bool:
        """Not after `resize`."""
        pairs = zip(self.variables, self.shards, strict=True)
        return all(shard.shape == variable.shape for variable, shard in pairs)

    def changed(self) -> Any:
        """Empties the logs. Returns the ids that have yet to be sent, or None for all."""
        for inbox in self._inboxes:
            inbox.log.deliver()
        if any(inbox.ids is None for inbox in self._inboxes):
            return None
        pairs = zip(self._inboxes, self._ranges, strict=True)
        return np.concatenate([inbox.ids + rows.start for inbox, rows in pairs])

    def set_changed(self, ids: Any) -> None:
        for i, inbox in enumerate(self._inboxes):
            inbox.ids = None if ids is None else self._share(ids, i)

    def _share(self, ids: Any, shard: int) -> Any:
        rows = self._ranges[shard]
        return ids[(ids >= rows.start) & (ids < rows.stop)] - rows.start

    def read(self, ids: Any) -> Piece:
        """Never by `tf.gather` on the variable, which its log would make a copy for."""
        shares = []
        for i, shard in enumerate(self.shards):
            with tf.device(shard.device):
                rows = _rows_of(shard)
                shares.append(rows if ids is None else tf.gather(rows, self._share(ids, i)))
        listed, nothing = tf.constant(NO_IDS if ids is None else ids), tf.constant(NO_IDS)
        return Piece(listed, tf.concat(shares, axis=0), nothing, ids is None)

    def checksum(self) -> int:
        sums = []
        for shard in self.shards:
            with tf.device(shard.device):
                sums.append(checksums(_rows_of(shard)))
        return _mix(np.arange(self._ranges[-1].stop), np.concatenate(sums))

    def shares(self, piece: Piece) -> Sequence[tuple[tf.Tensor, tf.Tensor]]:
        """Each shard's rows and values. `Partition.deal` has an op that a stock server lacks."""
        if len(self.shards) == 1:
            return [(piece.ids, piece.values)]
        ends = tf.constant([rows.stop for rows in self._ranges], tf.int64)
        owners = tf.searchsorted(ends, piece.ids, "right")
        ids, values = (tf.dynamic_partition(own, owners, len(self.shards)) for own in piece[:2])
        return [(ids[i] - rows.start, values[i]) for i, rows in enumerate(self._ranges)]

    def write(self, piece: Piece) -> None:
        triples = zip(self.variables, self._inboxes, self.shares(piece), strict=True)
        for variable, inbox, (ids, values) in triples:
            if len(ids):
                bare = tf_variables.bare_variable(variable)
                with inbox.log.writing(ids.numpy()):
                    for replica in getattr(bare, "values", [bare]):
                        write_rows(replica, ids, values, in_place=replica.shape.rank > 0)


def _rows_of(shard: tf.Variable) -> tf.Tensor:
    value = tf.raw_ops.ReadVariableOp(resource=shard.handle, dtype=shard.dtype)
    return value if shard.shape.rank else value[None]


def write_rows(variable: tf.Variable, ids: tf.Tensor, values: tf.Tensor, in_place: bool) -> Any:
    """Readers see each row whole: unlike `scatter_update`, this op keeps them out."""
    if in_place:
        return tf.raw_ops.ResourceScatterNdUpdate(
            ref=variable.handle, indices=ids[:, None], updates=values
        )
    rows = tf.tensor_scatter_nd_update(_rows_of(variable), ids[:, None], values)
    value = tf.reshape(rows, variable.shape)
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class Keyed:
    """A dynamic table. It has the methods of `Numbered`."""

    def __init__(self, variables: places.Shards) -> None:
        self.variables, self.storage = variables, variables[0].storage
        options = self.storage.options
        self.shape = Shape(None, (options.dim,), options.dtype, options.key_dtype)
        self._inbox = Inbox(self.storage)

    def is_current(self) -> bool:
        return True

    def changed(self) -> Any:
        self._inbox.log.deliver()
        ids = self._inbox.ids
        if ids is not None and len(ids) > 2 * self.storage.size() + _SPARE_CHANGES:
            self._inbox.ids = None
        return self._inbox.ids

    def set_changed(self, ids: Any) -> None:
        self._inbox.ids = ids

    def read(self, ids: Any) -> Piece:
        if ids is None:
            keys, values, _ = self.storage.export()
            return Piece(keys, values, tf.constant(NO_IDS), True, self.storage.seed())
        rows, exists = KeyedTable(self.storage, counts=False).gather(ids)
        (held,), removed = np.nonzero(exists), tf.constant(ids[~exists.numpy()])
        values = tf.gather(rows, held)
        return Piece(tf.constant(ids[held]), values, removed, False, self.storage.seed())

    def checksum(self) -> int:
        """Of its keys and of when they were trained, which spares a copy of its rows."""
        keys, _, scores = self.storage.export(with_values=False)
        return _mix(scores.numpy(), keys.numpy())

    def write(self, piece: Piece) -> None:
        self.storage.edit(*piece.arrays, bool(piece.is_whole), piece.seed)
        self._inbox.log.deliver()


def _mix(first: Any, second: Any) -> int:
    """Of pairs of integers in any order."""
    return int(checksums(tf.stack([first, second], axis=1)).numpy().sum())
