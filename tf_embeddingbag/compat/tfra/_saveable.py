"""How TF 1 saves a table."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag.dynamic._storage import PART_NAMES, Storage


class Saveable(_private_api.SaveableObject):
    """For `tf.compat.v1.train.Saver`."""

    def __init__(self, storage: Storage, name: str) -> None:
        parts = storage.save()
        specs = [
            _private_api.SaveSpec(part, "", f"{name}/{suffix}")
            for part, suffix in zip(parts, PART_NAMES, strict=True)
        ]
        # A graph is exported with the names of its saveables, and importing looks each up as an op.
        super().__init__(parts[0], specs, name if tf.executing_eagerly() else parts[0].op.name)
        self._storage = storage

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        return self._storage.restore(restored_tensors)
