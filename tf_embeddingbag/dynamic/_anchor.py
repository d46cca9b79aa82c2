"""The variable that stands for a dynamic table in Keras."""

from collections.abc import Iterable
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag import _distribute, _private_api
from tf_embeddingbag.dynamic._options import Options
from tf_embeddingbag.dynamic._storage import Storage

DENSE_GRADIENT = (
    "The gradient of a dynamic table cannot be made dense, which would lose its keys. tf.add_n, "
    "other arithmetic and regularizers do that, and so does a lookup inside tf.while_loop, "
    "tf.map_fn, tf.recompute_grad or keras.remat, or inside a tf.function under a persistent tape. "
    "Look the keys up outside those. To add gradients, give the optimizer a pair for each."
)


class Anchor(keras.Variable):
    """Has no rows. Its gradient is `tf.IndexedSlices` with the table's keys for indices.

    It carries the table: whatever saves, copies or assigns this variable does so to the table.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        shape, dtype = (0, storage.options.dim), storage.options.dtype.name
        with tf.init_scope(), _distribute.on_next_server():
            super().__init__("zeros", shape, dtype, autocast=False, name="embeddings")

    def _initialize(self, value: Any) -> None:
        # A tape's `watched_variables` are bare, so the bare variable must lead here, or refuse.
        with tf.variable_creator_scope(
            lambda make, **options: make(**options | {"constraint": refuse_optimizer})
        ):
            super()._initialize(value)
        self._value._dynamic_anchor = self
        self._value._track_trackable(self.storage, "storage")

    @property
    def constraint(self) -> None:
        """An optimizer of TensorFlow 1 asks this before it changes anything."""
        if _private_api.is_within(tf.compat.v1.train.Optimizer.apply_gradients):
            refuse_optimizer()

    def numpy(self) -> "Snapshot":
        """For `get_weights`, which takes nothing else from a layer."""
        empty = np.zeros(self.shape, self.value.dtype.as_numpy_dtype)
        return _snapshot(empty, [part.numpy() for part in self.storage.save()])

    def check_assignable(self, value: Any) -> None:
        if not isinstance(anchor_or_same(value), Anchor) and getattr(value, "parts", None) is None:
            raise ValueError(
                f"The dynamic table {self.path} can only be assigned another table's weight, or an "
                "array from get_weights(), which stops carrying the table once it is converted or "
                "computed with. To compute with rows, use the table's export() and upsert()."
            )

    def assign(self, value: Any) -> Any:
        self.check_assignable(value)
        if not isinstance(source := anchor_or_same(value), Anchor):
            self.storage.load(value.parts.__getitem__)
        elif source is not self:
            self.storage.restore(source.storage.save())
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """For copies too, which get a table of their own."""
        return _anchor, (self.storage.options.config(), self.numpy(), self.path, self.trainable)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {"storage": self.storage}

    def _restore_from_tensors(self, restored_tensors: Any) -> None:
        """In a checkpoint the storage restores itself."""


def _anchor(options: dict[str, Any], contents: "Snapshot", path: str, trainable: bool) -> Anchor:
    """Users' pickles name this function, and `_snapshot`."""
    initializer = keras.initializers.get(options["initializer"])
    anchor = Anchor(Storage(Options.of(**options | {"initializer": initializer}), None, path))
    anchor.assign(contents)
    anchor._path, anchor.trainable = path, trainable
    return anchor


class Snapshot(np.ndarray[Any, Any]):
    """An empty array that carries a saved table. Copies and pickles keep it; results do not."""

    parts: list[bytes] | None = None

    def copy(self, order: Any = "C") -> "Snapshot":
        return _snapshot(np.asarray(self), self.parts)

    def __copy__(self) -> "Snapshot":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "Snapshot":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _snapshot, (np.asarray(self), self.parts)


def _snapshot(empty: Any, parts: list[bytes] | None) -> Snapshot:
    snapshot: Snapshot = empty.view(Snapshot)
    snapshot.parts = parts
    return snapshot


def anchor_or_same(variable: Any) -> Any:
    return getattr(_private_api.with_all_replicas(variable), "_dynamic_anchor", variable)


def without_repeats(pairs: Iterable[Any]) -> list[Any]:
    """A tape that is asked for a table once for each lookup repeats its whole gradient."""
    kept = {}
    for i, (gradient, variable) in enumerate(pairs):
        anchor = anchor_or_same(variable)
        is_sparse = isinstance(anchor, Anchor) and isinstance(gradient, tf.IndexedSlices)
        kept[(id(anchor), id(gradient)) if is_sparse else i] = (gradient, variable)
    return list(kept.values())


def refuse_optimizer(*_: Any) -> NoReturn:
    raise TypeError(
        "A stock optimizer cannot train a dynamic table. Use one of tf_embeddingbag.optimizers, or "
        "convert this one with tf_embeddingbag.optimizers.from_keras(optimizer)."
    )


def refuse_if_loaded(variable: Any) -> None:
    """`tf.saved_model.load` makes a plain variable of an anchor."""
    bare: Any = variable
    if isinstance(variable, keras.Variable):
        bare = _private_api.bare_variable(variable)
    if _private_api.was_loaded(bare) and bare.shape[:1] == [0] and "embeddings" in bare.name:
        raise TypeError(
            f"{bare.name} stands for a dynamic table of a SavedModel, which cannot be trained. To "
            "train the table, load the model from a .keras file or a checkpoint. To train the "
            "rest, leave this weight out, or set its `trainable` to False."
        )
