"""The options of a dynamic table, checked once."""

import dataclasses
import numbers
import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.partition import KEY_PARTS, Partition
from tf_embeddingbag._framework import distribute
from tf_embeddingbag._inputs.arguments import choice, integer
from tf_embeddingbag._inputs.tensors import TABLE_DTYPES

# As in kernels/table/sketch.h and the handle op.
_MAX_ADMIT_AFTER = 255
_MAX_DIM = 2**20

# By the name of the class, which Keras's initializers share with TensorFlow's own.
_DISTRIBUTIONS = {
    "RandomUniform": ("uniform", "minval", "maxval"),
    "RandomNormal": ("normal", "mean", "stddev"),
    "TruncatedNormal": ("truncated_normal", "mean", "stddev"),
}
_CONSTANTS = {"Zeros": 0.0, "Ones": 1.0}


@dataclasses.dataclass(kw_only=True)
class Options:
    """The arguments of `DynamicTable`, each checked and given one spelling."""

    dim: int
    initializer: keras.initializers.Initializer
    key_dtype: tf.DType
    dtype: tf.DType
    seed: int | None
    max_size: int | None = None
    evict: str = "recency"
    expire_after: int | None = None
    admit_after: int = 1
    unseen: str = "initial"
    keep_strings: bool = False

    def __post_init__(self) -> None:
        self.dim = integer("dim", self.dim, 1, _MAX_DIM)
        self.initializer, own_seed = _initializer(self.initializer, self.dim)
        self.key_dtype = _dtype("key_dtype", self.key_dtype, (tf.int64, tf.int32, tf.string))
        self.dtype = _dtype("dtype", self.dtype, TABLE_DTYPES)
        if self.seed is None and own_seed is None:
            # From the generator that keras.utils.set_random_seed seeds.
            own_seed = distribute.as_on_chief(random.getrandbits(31))
        self.seed = integer("seed", own_seed if self.seed is None else self.seed, tf.int64.min)
        if self.max_size is not None:
            self.max_size = integer("max_size", self.max_size)
        evict = {"lru": "recency", "lfu": "frequency"}.get(str(self.evict).lower(), self.evict)
        self.evict = choice("evict", evict, ("recency", "frequency"))
        if self.expire_after is not None:
            self.expire_after = integer("expire_after", self.expire_after)
        self.admit_after = integer("admit_after", self.admit_after, 1, _MAX_ADMIT_AFTER)
        self.unseen = choice("unseen", self.unseen, ("initial", "zeros", "skip", "shared"))
        self.keep_strings = bool(self.keep_strings)
        if self.keep_strings and self.key_dtype != tf.string:
            raise ValueError(f"keep_strings needs key_dtype='string', not {self.key_dtype.name!r}.")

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
        parts, limit = Partition.of_keys(shards).ranges[shard], self.max_size or 0
        max_size = limit * parts.stop // KEY_PARTS - limit * parts.start // KEY_PARTS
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
            # The other two are built on these: see _cold_start.py.
            "unseen": "initial" if self.unseen in ("initial", "skip") else "zeros",
            "max_size": max_size,
            "evict": self.evict,
            "expire_after": self.expire_after or 0,
            "admit_after": self.admit_after,
        }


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
