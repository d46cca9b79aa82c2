"""What lookups note on a variable, for whichever optimizer is later given its gradient."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _private_api


@dataclasses.dataclass
class Marks:
    """Only a variable that has been looked up has any."""

    # XLA cannot drop entries, so there the gradient of a batch of padding names the row -1.
    was_read_under_xla: bool = False


def mark(variable: tf.Variable) -> Marks:
    if (marks := marks_of(variable)) is None:
        marks = _private_api.with_all_replicas(variable)._lookup_marks = Marks()
    return marks


def marks_of(variable: Any) -> Marks | None:
    if isinstance(variable, keras.Variable):
        variable = _private_api.bare_variable(variable)
    return getattr(_private_api.with_all_replicas(variable), "_lookup_marks", None)
