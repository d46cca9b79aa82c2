"""Keeps a model's place in its chain of deltas in its files.

A layer has no hook for the moment when it and all within it are loaded, from which changes count.
"""

import posixpath
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.saving import saving_lib

from tf_embeddingbag._deltas import chain
from tf_embeddingbag._framework import saving
from tf_embeddingbag._framework.patching import wrap


@wrap(saving_lib, "_save_state")
def _save(save: Any, saveable: Any, weights_store: Any, *args: Any, **kwargs: Any) -> None:
    is_first_visit = id(saveable) not in kwargs["visited_saveables"]
    save(saveable, weights_store, *args, **kwargs)
    if weights_store and is_first_visit:
        for name, own in chain.saved_children(saveable).items():
            store = weights_store.make(posixpath.join(kwargs["inner_path"], name))
            store["state"] = np.frombuffer(own.serialize().encode(), np.uint8)


@wrap(saving_lib, "_load_state")
def _load(load: Any, saveable: Any, weights_store: Any, *args: Any, **kwargs: Any) -> None:
    load(saveable, weights_store, *args, **kwargs)
    if weights_store and isinstance(saveable, keras.Layer):
        store = weights_store.get(posixpath.join(kwargs["inner_path"], chain.NAME))
        if "state" in store.keys():  # noqa: SIM118 (it is no dict)
            own = chain.chain_of(saveable)
            own.deserialize(np.asarray(store["state"]).tobytes())
            own.resume(saveable)


@wrap(tf.train.Checkpoint, "read")
def _read(read: Any, *args: Any, **kwargs: Any) -> Any:
    status = read(*args, **kwargs)
    restored = getattr(getattr(status, "_checkpoint", None), "object_by_proto_id", {})
    for layer in [each for each in restored.values() if isinstance(each, keras.Layer)]:
        if tf.executing_eagerly() and saving.awaiting_restoration(layer, chain.NAME):
            saving.restore_now(layer, chain.NAME, chain.chain_of(layer))
        if own := chain.existing_chain(layer):
            own.resume(layer)
    return status
