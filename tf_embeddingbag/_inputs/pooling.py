"""The options of a lookup, checked once."""

import dataclasses
import math
import numbers
import operator
from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs.arguments import choice
from tf_embeddingbag._inputs.checks import Check, first_culprit

# For each combiner, what it divides a bag's sum by: a function of each weight, and one of their
# total. As in kernels/core/pooling.h.
DIVISORS = {
    "sum": None,
    "mean": (lambda weights: weights, lambda total: total),
    "sqrtn": (tf.square, tf.sqrt),
    "max": None,
}
COMBINERS = tuple(DIVISORS)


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
        *,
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

    @property
    def is_linear(self) -> bool:
        """In the table, whose gradient then does not depend on its rows."""
        return self.combiner != "max" and self.max_norm is None

    def classify(self, ids: tf.Tensor, rows: Any) -> tuple[tf.Tensor, tf.Tensor, tuple[Check, ...]]:
        """Returns which ids name a row, which are errors, and a check that none is.

        Without a number of `rows`, every id is a key.
        """
        kept = tf.ones_like(ids, tf.bool) if rows is None else (ids >= 0) & (ids < rows)
        bad = ~kept
        if self.padding_index is not None:
            counts = tf.not_equal(ids, self.padding_index)
            kept, bad = kept & counts, bad & counts
        if self.out_of_range == "skip" or rows is None:
            return kept, tf.zeros_like(bad), ()
        culprit = first_culprit(tf.reshape(bad, [-1]), tf.reshape(ids, [-1]))
        text = "An id is outside the table. Its flat position, the id, the rows:"
        return kept, bad, (Check(~tf.reduce_any(bad), [text, *culprit, rows]),)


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
