"""The members of `Variable.tables`."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import SavedInParts, Storage, ops, tf1


class Size:
    """Makes the op for a size, or gives one made earlier if the graph takes no more ops.

    Always giving that one would lose the caller's control dependencies.
    """

    def __init__(self, make: Callable[[], tf.Tensor]) -> None:
        self._make = make
        with tf.init_scope():
            self._ready = None if tf.executing_eagerly() else make()

    def __call__(self) -> tf.Tensor:
        is_final = self._ready is not None and self._ready.graph.finalized
        return self._ready if is_final else self._make()


class Shard(SavedInParts, tf1.Listable):
    """One shard of a variable, which a `Saver` or a checkpoint can hold by itself.

    A `Saver` gives its parts the names that they have in the whole variable, so it makes no
    difference which of the two saves, and which restores.
    """

    def __init__(self, storage: Storage, index: int, variable_name: str) -> None:
        own = storage.shards[index]
        self.shards, self.part_names = [own], [storage.part_names[index]]
        self.name, self.device, self.size = own.name, own.device, Size(own.size)
        self._variable_name = variable_name

    @property
    def resource_handle(self) -> tf.Tensor:
        return self.shards[0].resource_handle

    def save_shard(self, shard: int) -> list[tf.Tensor]:
        with tf.device(self.device):
            count = len(self.part_names[shard])
            return list(ops.dynamic_table_save(self.resource_handle, num_parts=count))

    def restore(self, parts: Sequence[Any]) -> Any:
        return ops.dynamic_table_restore(self.resource_handle, parts)

    def _storages(self) -> dict[str, SavedInParts]:
        return {self._variable_name: self}
