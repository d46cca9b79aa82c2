"""The Keras models that have been called. A layer does not know which models hold it."""

import weakref
from typing import Any

import keras

from tf_embeddingbag import _private_api

# By their ids, since a user's model need not be hashable.
_called = weakref.WeakValueDictionary[int, keras.Model]()


def note_call(model: keras.Model, specs: list[Any] | None) -> None:
    """`specs` are those of the arguments, or None if they were not data."""
    _called[id(model)] = model
    vars(model)["_first_call_specs"] = specs  # Set directly, or Keras would track the list.


def first_call_specs(model: keras.Model) -> list[Any] | None:
    specs: list[Any] | None = vars(model).get("_first_call_specs")
    return specs


def forget_traces(layer: keras.Layer) -> None:
    """Has `fit`, `evaluate` and `predict` trace this layer again."""
    for model in list(_called.values()):
        if any(each is layer for each in _private_api.all_layers(model)):
            model.train_function = model.test_function = model.predict_function = None
