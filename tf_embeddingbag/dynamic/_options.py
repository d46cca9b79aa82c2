"""The options of a dynamic table, checked once."""

import dataclasses
import numbers
import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag import _distribute
from tf_embeddingbag._arguments import choice, integer
from tf_embeddingbag._inputs import TABLE_DTYPES

# As in kernels/table: keys.h, sketch.h and the handle op.
PARTS = 120
_MAX_ADMIT_AFTER = 255
_MAX_DIM = 2**20

# By the name of the class, which Keras's initializers share with TensorFlow's own.
_DISTRIBUTIONS = {
    "RandomUniform": ("uniform", "minval", "maxval"),
    "RandomNormal": ("normal", "mean", "stddev"),
    "TruncatedNormal": ("truncated_normal", "mean", "stddev"),
}
_CONSTANTS = {"Zeros": 0.0, "Ones": 1.0}


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `DynamicTable`, each in one spelling."""

    dim: int
    initializer: keras.initializers.Initializer
    key_dtype: tf.DType
    dtype: tf.DType
    seed: int
    max_size: int | None = None
    evict: str = "recency"
    expire_after: int | None = None
    admit_after: int = 1
    unseen: str = "initial"

    @classmethod
    def of(
        cls,
        dim: int,
        initializer: Any,
        key_dtype: Any,
        dtype: Any,
        seed: int | None = None,
        max_size: int | None = None,
        evict: str = "recency",
        expire_after: int | None = None,
        admit_after: int = 1,
        unseen: str = "initial",
    ) -> "Options":
        dim = integer("dim", dim, 1, _MAX_DIM)
        initializer, own_seed = _initializer(initializer, dim)
        if seed is None and own_seed is None:
            # From the generator that keras.utils.set_random_seed seeds.
            own_seed = _distribute.as_on_chief(random.getrandbits(31))
        evict = {"lru": "recency", "lfu": "frequency"}.get(str(evict).lower(), evict)
        return cls(
            dim,
            initializer,
            _dtype("key_dtype", key_dtype, (tf.int64, tf.int32, tf.string)),
            _dtype("dtype", dtype, TABLE_DTYPES),
            integer("seed", own_seed if seed is None else seed, tf.int64.min),
            None if max_size is None else integer("max_size", max_size),
            choice("evict", evict, ("recency", "frequency")),
            None if expire_after is None else integer("expire_after", expire_after),
            integer("admit_after", admit_after, 1, _MAX_ADMIT_AFTER),
            choice("unseen", unseen, ("initial", "zeros")),
        )

    @property
    def counts_occurrences(self) -> bool:
        return self.evict == "frequency" or self.admit_after > 1

    def config(self) -> dict[str, Any]:
        return {
            **vars(self),
            "initializer": keras.initializers.serialize(self.initializer),
            "key_dtype": self.key_dtype.name,
            "dtype": self.dtype.name,
        }

    def distribution(self) -> tuple[str, Any]:
        """The name of the first values' distribution, and a vector of its parameters."""
        if isinstance(self.initializer, keras.initializers.Constant):
            return "constant", np.array(self.initializer.value, np.float64).ravel()
        name, *parameters = _DISTRIBUTIONS[type(self.initializer).__name__]
        return name, np.array([getattr(self.initializer, each) for each in parameters], np.float64)

    def shard_attributes(self, shard: int, shards: int) -> dict[str, Any]:
        """For the op DynamicTableHandle."""
        distribution, values = self.distribution()
        # A shard's share of the limit is its share of the keys.
        parts, limit = parts_of(shard, shards), self.max_size or 0
        max_size = limit * parts.stop // PARTS - limit * parts.start // PARTS
        if limit and not max_size:
            raise ValueError(f"max_size={limit} leaves no room in some of the {shards} shards.")
        return {
            "T": self.dtype,
            "dim": self.dim,
            "key_kind": self.key_dtype.name,
            "shard": shard,
            "num_shards": shards,
            "initializer": distribution,
            "initializer_values": values,
            "seed": self.seed,
            "unseen": self.unseen,
            "max_size": max_size,
            "evict": self.evict,
            "expire_after": self.expire_after or 0,
            "admit_after": self.admit_after,
        }


def parts_of(shard: int, shards: int) -> range:
    return range(shard * PARTS // shards, (shard + 1) * PARTS // shards)


def _dtype(name: str, value: Any, allowed: tuple[tf.DType, ...]) -> tf.DType:
    dtype = tf.as_dtype(value)
    if dtype not in allowed:
        names = ", ".join(kind.name for kind in allowed)
        raise ValueError(f"{name} must be one of {names}, not {dtype.name}.")
    return dtype


def _initializer(given: Any, dim: int) -> tuple[keras.initializers.Initializer, int | None]:
    """Returns one of Keras's, and the seed that the user gave it."""
    if isinstance(given, (str, dict, type)):
        given = given() if isinstance(given, type) else keras.initializers.get(given)
    kind = type(given).__name__
    if kind in _DISTRIBUTIONS:
        config = given.get_config()
        # Only TensorFlow's maxval can be None.
        settings = [
            1 if config[name] is None else config[name] for name in _DISTRIBUTIONS[kind][1:]
        ]
        return getattr(keras.initializers, kind)(*map(float, settings)), config["seed"]

    value = _CONSTANTS.get(kind, given.value if kind == "Constant" else given)
    if tf.is_tensor(value):
        value = tf.get_static_value(value)
    if not isinstance(value, (numbers.Real, np.ndarray, list, tuple)):
        raise ValueError(
            "A key's first value depends on the seed and the key alone, so initializer must be a "
            f"constant, or uniform, normal or truncated normal, not {given!r}."
        )
    row = np.array(value, np.float64).ravel()
    if row.size not in (1, dim):
        raise ValueError(f"A constant initializer must have 1 or {dim} values, not {row.size}.")
    return keras.initializers.Constant(row.squeeze().tolist()), 0
