"""The Keras models that have been called. A layer does not know which models hold it."""

import weakref
from typing import Any

import keras

from tf_embeddingbag import _private_api

# The specs of the arguments of each one's first call on data, or None until there is one.
first_calls: weakref.WeakKeyDictionary[keras.Model, list[Any] | None] = weakref.WeakKeyDictionary()


def forget_traces(layer: keras.Layer) -> None:
    """Has `fit`, `evaluate` and `predict` trace this layer again."""
    for model in list(first_calls):
        if layer in _private_api.all_layers(model):
            model.train_function = model.test_function = model.predict_function = None
