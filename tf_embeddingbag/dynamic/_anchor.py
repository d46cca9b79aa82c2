"""The variable that stands for a dynamic table in Keras."""

import warnings
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag.dynamic._storage import Storage


class Anchor(keras.Variable):
    """Has no rows. Its gradient is `tf.IndexedSlices` with the table's keys for indices."""

    def __init__(self, storage: Storage, trainable: bool) -> None:
        self.storage = storage
        shape, dtype = (0, storage.options.dim), storage.options.dtype.name
        super().__init__("zeros", shape, dtype, trainable, autocast=False, name="embeddings")

    def _initialize(self, value: Any) -> None:
        # A tape's `watched_variables` are bare, so the bare variable must lead here, or refuse.
        with tf.variable_creator_scope(lambda make, **kw: make(**{**kw, "constraint": _refuse})):
            super()._initialize(value)
        self._value._dynamic_anchor = weakref.ref(self)

    @property
    def overwrite_with_gradient(self) -> bool:
        """A Keras optimizer asks this before it changes anything."""
        _check_calling_optimizer()
        return False

    @property
    def constraint(self) -> None:
        """And one of TensorFlow 1 asks this."""
        _check_calling_optimizer()

    def numpy(self) -> "Snapshot":
        """For `get_weights`, which takes nothing else from a layer."""
        empty = np.zeros(self.shape, self.value.dtype.as_numpy_dtype)
        return _snapshot(empty, [part.numpy() for part in self.storage.save()])

    def assign(self, value: Any) -> Any:
        if (parts := getattr(value, "parts", None)) is not None:
            self.storage.restore(parts)
        else:
            warnings.warn(
                f"The dynamic table {self.path} is unchanged: the array that was assigned to it "
                "does not carry a table. One from get_weights() does, until it is converted or "
                "computed with.",
                stacklevel=2,
            )
        return value

    def _restore_from_tensors(self, restored_tensors: Any) -> None:
        """In a checkpoint the storage restores itself."""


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
    reference = getattr(variable, "_dynamic_anchor", None)
    return variable if reference is None else reference()


def without_repeats(pairs: Iterable[Any]) -> list[Any]:
    """A tape that is asked for a table once for each lookup repeats its whole gradient."""
    kept = {}
    for i, (gradient, variable) in enumerate(pairs):
        anchor = anchor_or_same(variable)
        is_sparse = isinstance(anchor, Anchor) and isinstance(gradient, tf.IndexedSlices)
        kept[(id(anchor), id(gradient.values)) if is_sparse else i] = (gradient, variable)
    return list(kept.values())


def _check_calling_optimizer() -> None:
    caller = _private_api.calling_instance((keras.Optimizer, tf.compat.v1.train.Optimizer))
    if caller is not None and not getattr(caller, "trains_dynamic_tables", False):
        _refuse()


def _refuse(*_: Any) -> NoReturn:
    raise TypeError(
        "A stock optimizer cannot train a dynamic table. Use one of tf_embeddingbag.optimizers, or "
        "convert this one with tf_embeddingbag.optimizers.from_keras(optimizer)."
    )
