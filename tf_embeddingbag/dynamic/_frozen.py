"""A copy of a dynamic table in plain variables, which stock ops can search."""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import tf_variables
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._framework.tf_variables import ResourceVariable
from tf_embeddingbag.dynamic._first_values import first_values
from tf_embeddingbag.dynamic._storage import Storage


class Frozen:
    def __init__(self, storage: Storage) -> None:
        self._options = options = storage.options
        with tf.init_scope():
            keys, values, _ = storage.export()
            self._seed = int(storage.seed())
            order = np.argsort(keys.numpy())
            self._size = len(order)
            if self._size == 0:  # A gather needs a row.
                keys, values = tf.zeros([1], tf.int64), tf.zeros([1, options.dim], options.dtype)
                order = np.zeros([1], np.int64)
            # Variables, because a graph with its constants cannot pass 2 GB. By their own class,
            # which neither a strategy nor a tf.function intercepts.
            self._keys = ResourceVariable(tf.gather(keys, order), trainable=False, name="keys")
            self._values = ResourceVariable(
                tf.gather(values, order), trainable=False, name="values"
            )

    def gather(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rows for a vector of keys, and whether the table holds each."""
        places = self._search(keys)
        exists = tf.equal(tf.gather(self._keys, places), keys) & (self._size > 0)
        rows = tf.gather(self._values, places)
        return tf.where(exists[:, None], rows, self._unseen(keys, ~exists)), exists

    def _search(self, keys: tf.Tensor) -> tf.Tensor:
        """The last place whose key is not greater. Unrolled, since LiteRT has no `searchsorted`."""
        places, span = tf.zeros_like(keys), self._size
        while span > 1:
            middles = places + span // 2
            places = tf.where(tf.gather(self._keys, middles) <= keys, middles, places)
            span -= span // 2
        return places

    def _unseen(self, keys: tf.Tensor, is_unseen: tf.Tensor) -> tf.Tensor:
        if self._options.unseen == "zeros":
            return tf.zeros([], self._options.dtype)
        # Only for the keys that need it, after one more for all the others.
        unseen = tf.pad(tf.gather(keys, tf.where(is_unseen)[:, 0]), [[1, 0]])
        rows = first_values(self._options, self._seed, unseen)
        return tf.gather(rows, tf.cumsum(tf.cast(is_unseen, tf.int32)))

    def release(self) -> None:
        """A function that has been traced may keep the variables, but not their memory."""
        for variable in (self._keys, self._values):
            tf_variables.empty_variable(variable.handle, variable.dtype)


_copies = Scoped[dict[Storage, Frozen] | None](None)


@contextlib.contextmanager
def freezing() -> Iterator[None]:
    """In this scope and thread, lookups read a copy of each table. The copies last as long."""
    copies: dict[Storage, Frozen] = {}
    try:
        with _copies.set_to(copies):
            yield
    finally:
        for frozen in copies.values():
            frozen.release()


def copy_of(storage: Storage) -> Frozen | None:
    if (copies := _copies.get()) is None:
        return None
    if storage not in copies:
        copies[storage] = Frozen(storage)
    return copies[storage]
