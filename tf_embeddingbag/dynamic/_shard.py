"""One shard of a dynamic table, as a resource that TensorFlow can track."""

import weakref
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._library import ops


class Shard(tf.saved_model.experimental.TrackableResource):
    """Makes the resource, which lives as long as any copy of its handle, or as its session.

    Its owner saves the contents, for all shards at once.
    """

    def __init__(self, owner: Any, name: str, device: str, attributes: dict[str, Any]) -> None:
        super().__init__(device)
        self.name = name
        self._owner = weakref.ref(owner)
        self._attributes = attributes
        self._resource_handle = None
        self.device = self.resource_handle.device

    def size(self) -> tf.Tensor:
        return ops.dynamic_table_size(self.resource_handle)

    def _create_resource(self) -> tf.Tensor:
        """A graph makes the handle anew in each run, so there the resource needs a name."""
        eager = {"shared_name": _private_api.ANONYMOUS_NAME} if tf.executing_eagerly() else {}
        return ops.dynamic_table_handle(**self._attributes | eager)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # Keras's export keeps resources and what they refer to, and nothing else.
        return {**super()._trackable_children(save_type, **kwargs), "owner": self._owner()}
