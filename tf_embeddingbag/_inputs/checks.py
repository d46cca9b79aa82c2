"""Conditions on the inputs that are known only when a graph runs."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._framework import tracing, xla_calls
from tf_embeddingbag._framework.scoped import Scoped

_NO_SCOPE = contextlib.nullcontext()
# The graph may be converted for LiteRT or ONNX, which drop assertions.
may_be_converted = Scoped(False)


class Check(NamedTuple):
    """A scalar that must be true, and the strings and tensors to report if it is not."""

    holds: tf.Tensor
    message: Sequence[Any]


def asserting(checks: Sequence[Check]) -> contextlib.AbstractContextManager[Any]:
    """Makes the ops in its scope wait for the checks. XLA would drop them: see `gated`."""
    if not checks or tracing.is_tracing_for_xla():
        return _NO_SCOPE
    assertions = [
        tf.raw_ops.Assert(condition=check.holds, data=list(check.message), summarize=32)
        for check in checks
    ]
    scope: contextlib.AbstractContextManager[Any] = tf.control_dependencies(assertions)
    return scope


def gated(tensor: tf.Tensor, checks: Sequence[Check]) -> tf.Tensor:
    """Under XLA on a CPU, and in LiteRT and ONNX, a failed check raises before this is read."""
    if checks and xla_calls.is_possible():
        gates = [_require(check)[0] for check in checks]
    else:
        gates = list(map(_read_past_the_end, checks if may_be_converted.get() else []))
    for gate in gates:
        tensor = tf.where(gate > 0, tensor, tf.zeros([], tensor.dtype))
    return tensor


def _read_past_the_end(check: Check) -> tf.Tensor:
    """Unless it holds. The error names the op, so that is named after the cause."""
    cause = re.sub(r"\W+", "_", check.message[0].split(". ")[0], flags=re.ASCII).strip("_")
    place = tf.reshape(2 * tf.cast(~check.holds, tf.int32), [1])
    return tf.gather([1, 1], place, name=cause)[0]


def _require(check: Check) -> tf.Tensor:
    parts = [own for own in check.message if not tf.is_tensor(own) or own.shape.is_fully_defined()]
    numbers = [tf.cast(part, tf.int64) for part in parts if tf.is_tensor(part)]
    words = ["" if tf.is_tensor(part) else part for part in parts]
    flag = tf.reshape(tf.cast(check.holds, tf.int32), [1])
    return xla_calls.call("require", [flag, *numbers], [words], [0])[0]


def are_equal(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Whether two integer tensors hold the same elements. Unlike `tf.equal`, never broadcasts."""
    first, second = (tf.cast(tf.reshape(tensor, [-1]), tf.int64) for tensor in (first, second))
    size = tf.minimum(tf.size(first), tf.size(second))
    same_size = tf.equal(tf.size(first), tf.size(second))
    return same_size & tf.reduce_all(tf.equal(first[:size], second[:size]))


def same_shape(tensor: tf.Tensor, model: tf.Tensor, message: str) -> tuple[Check, ...]:
    """Checks that `tensor` has the shape of `model`: now if possible, or else later."""
    if not tensor.shape.is_compatible_with(model.shape):
        raise ValueError(f"{message} Expected shape {model.shape}, but found {tensor.shape}.")
    if tensor.shape.is_fully_defined() and model.shape.is_fully_defined():
        return ()
    expected, found = tf.shape(model), tf.shape(tensor)
    return (Check(are_equal(expected, found), [message, "Expected, and found:", expected, found]),)


def first_culprit(is_bad: tf.Tensor, entries: tf.Tensor) -> list[tf.Tensor]:
    """For a message: the first position at which the vector `is_bad` is true, and its entry."""
    # One more entry, so that there is something to report on even without any.
    position = tf.argmax(tf.pad(tf.cast(is_bad, tf.int32), [[0, 1]]))
    padding = [[0, 1]] + [[0, 0]] * (entries.shape.rank - 1)
    return [position, tf.gather(tf.pad(entries, padding), position)]
