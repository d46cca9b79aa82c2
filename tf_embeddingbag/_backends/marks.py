"""What lookups note on a variable, for whichever optimizer is later given its gradient."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._framework import tf_variables

# XLA cannot drop entries, so there the gradient of a batch of padding names the row -1.
UNDER_XLA = "under XLA"


def mark(variable: tf.Variable, *more: str) -> None:
    if more or not hasattr(variable, "_lookup_marks"):
        marks = marks_of(variable) | {"looked up", *more}
        tf_variables.with_all_replicas(variable)._lookup_marks = marks


def marks_of(variable: Any) -> frozenset[str]:
    whole = tf_variables.with_all_replicas(tf_variables.bare_variable(variable))
    return getattr(whole, "_lookup_marks", frozenset())
