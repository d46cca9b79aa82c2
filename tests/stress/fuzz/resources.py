"""Variables and dynamic tables as arguments. Each lives for one call, and is read after it."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tests.stress.fuzz import snapshots
from tests.stress.fuzz.cases import FLOATS, numbers, pick, size, wide
from tf_embeddingbag._framework.library import ops

_NO_KEYS = np.zeros(0, np.int64)


@dataclasses.dataclass(eq=False)
class Variable:
    before: Any
    after: Any = None

    def open(self, name):
        handle = tf.raw_ops.VarHandleOp(dtype=self.before.dtype, shape=None, shared_name=name)
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(self.before))
        return handle

    def read(self, handle):
        self.after = tf.raw_ops.ReadVariableOp(resource=handle, dtype=self.before.dtype).numpy()

    def is_unchanged(self):
        return self.after.tobytes() == self.before.tobytes()


@dataclasses.dataclass(eq=False)
class Table:
    """The first of `shards`. An unseen key reads as FIRST_VALUE, and `after` maps keys to rows."""

    FIRST_VALUE = 0.75
    SEED = 11

    keys: Any
    values: Any
    shards: int
    after: Any = None
    scores: Any = None
    seed: Any = None

    @classmethod
    def make(cls, rng, dtype=None, shards=1):
        keys = rng.permutation(keys_of(shards))[: size(rng)]
        values = numbers(rng, [len(keys), pick(rng, [1, 2, 9, 33])], dtype or pick(rng, FLOATS))
        return cls(keys, values, shards)

    @property
    def dim(self):
        return self.values.shape[1]

    @property
    def before(self):
        return dict(zip(self.keys.tolist(), wide(self.values).tolist(), strict=True))

    def rows(self, keys):
        held, unseen = self.before, [self.FIRST_VALUE] * self.dim
        rows = [held.get(key, unseen) for key in keys.ravel().tolist()]
        return np.reshape(rows, [*keys.shape, self.dim])

    def open(self, name):
        handle = ops.dynamic_table_handle(
            np.float64(self.FIRST_VALUE),
            shared_name=name,
            T=self.values.dtype,
            dim=self.dim,
            initializer="constant",
            seed=self.SEED,
            num_shards=self.shards,
            evict="frequency",
        )
        ops.dynamic_table_edit(handle, self.keys, tf.constant(self.values), _NO_KEYS, _NO_KEYS)
        return handle

    def read(self, handle):
        keys, values, scores = ops.dynamic_table_export(handle, T=self.values.dtype)
        self.after = dict(zip(keys.numpy().tolist(), wide(values.numpy()).tolist(), strict=True))
        self.scores = dict(zip(self.after, scores.numpy().tolist(), strict=True))
        self.seed = int(ops.dynamic_table_seed(handle))

    def is_unchanged(self):
        return (
            self.after == self.before and self.seed == self.SEED and not any(self.scores.values())
        )


@dataclasses.dataclass(eq=False)
class BadHandle:
    """Names nothing, or is not one handle."""

    shape: tuple[int, ...]

    def open(self, name):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name)
        return tf.raw_ops.Pack(values=[handle] * self.shape[0]) if self.shape else handle

    def read(self, handle):
        pass

    def is_unchanged(self):
        return True


RESOURCES = (Variable, Table, BadHandle)


def destroy(handle):
    if handle.shape.rank == 0:
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)


@functools.cache
def keys_of(shards):
    """A few keys of the first shard, so that they meet again."""
    keys = [0, -1, 1, -(2**63), 2**63 - 1, *(i << 50 for i in range(1, 2000))]
    parts = snapshots.PARTS // shards
    return np.array([key for key in keys if snapshots.part_of(key) < parts][:10])
