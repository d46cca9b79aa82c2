"""The options of a lookup, checked once."""

import dataclasses
import math
import numbers
import operator

import tensorflow as tf

from tf_embeddingbag._arguments import choice

COMBINERS = ("sum", "mean", "sqrtn", "max")


@dataclasses.dataclass(frozen=True)
class Pooling:
    """How the rows of a bag become one row."""

    combiner: str = "sum"
    padding_index: int | None = None
    max_norm: float | None = None
    out_of_range: str = "error"

    @classmethod
    def of(
        cls,
        combiner: str,
        padding_index: int | None = None,
        max_norm: float | None = None,
        out_of_range: str = "error",
    ) -> "Pooling":
        """Checks the arguments of a public function, and gives each one spelling."""
        return cls(
            choice("combiner", combiner, COMBINERS),
            None if padding_index is None else _padding_index(padding_index),
            None if max_norm is None else _max_norm(max_norm),
            choice("out_of_range", out_of_range, ("error", "skip")),
        )


def _padding_index(value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"padding_index must be an integer or None, not {value!r}.")
    index = operator.index(value)
    if not tf.int64.min <= index <= tf.uint64.max:
        raise ValueError(f"padding_index must fit in 64 bits, but is {index}.")
    # uint64 ids are read as int64, so the largest of them wrap around.
    return index - 2**64 if index > tf.int64.max else index


def _max_norm(value: float) -> float | None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"max_norm must be a number or None, not {value!r}.")
    if not float(value) > 0:
        raise ValueError(f"max_norm must be positive, not {value!r}.")
    return None if math.isinf(value) else float(value)
