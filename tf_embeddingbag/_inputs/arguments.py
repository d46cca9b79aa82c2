"""Checks of plain Python arguments. Each returns the value in one spelling."""

import contextlib
import numbers
from collections.abc import Iterator

import tensorflow as tf


def choice(name: str, value: object, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or (lowered := value.lower()) not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, not {value!r}.")
    return lowered


def integer(name: str, value: object, low: int = 1, high: int = tf.int64.max) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        kind = "a positive integer" if low == 1 else f"an integer, at least {low}"
        raise ValueError(f"{name} must be {kind}, not {value!r}.")
    if int(value) > high:
        raise ValueError(f"{name} can be at most {high}, not {value!r}.")
    return int(value)


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    """Says which of many lookups has a bad argument."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{label}: {error}",)
        raise
