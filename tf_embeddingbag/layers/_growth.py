"""Adds rows to a layer's table, and to the slots that optimizers keep for it."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import keras_optimizers, tf_variables
from tf_embeddingbag._framework.scoped import outside_all_scopes
from tf_embeddingbag._tables import places
from tf_embeddingbag.optimizers import _slots


def for_new_rows(initializer: Any) -> Any:
    """One that holds the whole of a pretrained table has no more. The default takes its place."""
    is_table = np.ndim(getattr(initializer, "value", 0)) > 1
    return keras.initializers.get("uniform") if is_table else initializer


def append_rows(shards: places.Shards, rows: tf.Tensor) -> None:
    """To the last shard. Its weight and slots stay the same objects, and so keep their places."""
    weight, optimizers = shards[-1], _slots.optimizers_of(shards[-1])
    endings = [(weight, rows)]
    for optimizer in optimizers:
        endings += _first_slots(optimizer, weight, rows)
    # All before any is replaced, so that running out of memory changes nothing.
    grown = [tf_variables.longer(variable, ending) for variable, ending in endings]
    with contextlib.ExitStack() as scopes:
        for optimizer in optimizers:
            scopes.enter_context(keras_optimizers.replacing_value(optimizer, weight))
        for (variable, _), bare in zip(endings, grown, strict=True):
            tf_variables.replace_value(variable, bare)


def _first_slots(optimizer: Any, weight: keras.Variable, rows: tf.Tensor) -> list[tuple[Any, Any]]:
    """Each slot that has rows, with those that a new optimizer would make for the new ones."""

    def build_anew() -> dict[str, keras.Variable]:
        fresh, model = keras_optimizers.rebuilt_as(type(optimizer), optimizer), keras.Variable(rows)
        fresh.build([model])
        return keras_optimizers.slots_of(fresh, model)

    slots = keras_optimizers.slots_of(optimizer, weight)
    firsts = outside_all_scopes(build_anew) if slots else {}
    return [
        # The moving average of use_ema starts from the rows, but only in the first step.
        (slot, rows if slot.name.endswith("_average") else firsts[name])
        for name, slot in slots.items()
        if (slot.shape[:1], firsts[name].shape[:1]) == (weight.shape[:1], tuple(rows.shape[:1]))
    ]
