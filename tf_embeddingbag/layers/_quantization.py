"""How a layer's quantized table meets Keras: the arguments of `quantize`, weights and files."""

import contextlib
import weakref
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.row_layout import BITS, LAYOUT_VERSION, RowLayout
from tf_embeddingbag._framework import distribute, keras_layers, tf_variables
from tf_embeddingbag.optimizers import _slots


def requested_mode(layer: keras.Layer, mode: str | None, config: Any) -> str:
    """Checks the arguments of `quantize`. On a `NotImplementedError`, a model skips the layer."""
    # Keras makes its own checks, and only then finds that it cannot quantize this layer itself.
    with contextlib.suppress(NotImplementedError):
        keras.Layer.quantize(layer, mode, config=config)
    if getattr(config, "weight_quantizer", None) is not None:
        raise NotImplementedError(f"{layer.name} takes no weight_quantizer.")
    return supported(layer, mode or getattr(config, "mode", config))


def supported(layer: keras.Layer, mode: str) -> str:
    if mode not in BITS:
        raise NotImplementedError(f"{layer.name} can be quantized to {tuple(BITS)}, not {mode!r}.")
    return mode


def add_packed_table(layer: keras.Layer, rows: int, layout: RowLayout) -> keras.Variable:
    """Puts a table of zeros in place of any that the layer has."""
    old, shape = tf.nest.flatten(getattr(layer, "embeddings", [])), (rows, layout.row_bytes)
    with keras_layers.quantizing(layer, old), distribute.on_next_server():
        return layer.add_weight(shape, "zeros", "int8", trainable=False, name="embeddings")


def retire(table: keras.Variable) -> None:
    """Frees the slots of a float table, and the table itself once only old traces could read it."""
    _slots.forget(table)
    for replica in getattr(table.value, "values", [table.value]):
        weakref.finalize(
            replica, tf_variables.empty_variable, replica.handle, replica.dtype
        ).atexit = False


def save_layout(store: Any, layout: RowLayout) -> None:
    """The shape of the bytes does not tell it: 32 codes of 8 bits look like 64 of 4."""
    store["layout"] = np.array([LAYOUT_VERSION, layout.bits, layout.width])


def check_saved_layout(arrays: dict[str, Any], layout: RowLayout | None, layer: str) -> None:
    """Refuses a saved table whose bytes the layer would take for other numbers."""
    saved = None
    if "layout" in arrays:
        version, *fields = np.asarray(arrays["layout"]).tolist()
        if version != LAYOUT_VERSION:
            raise ValueError(
                f"The saved table of {layer} has layout version {version}, but this release reads "
                f"only {LAYOUT_VERSION}. Upgrade tf_embeddingbag."
            )
        saved = RowLayout(*fields)
    if saved != layout:
        raise ValueError(
            f"The saved table is {_describe(saved)}, but that of {layer} is {_describe(layout)}. "
            "Load float weights before calling quantize(), and quantized weights after."
        )


def _describe(layout: RowLayout | None) -> str:
    return "not quantized" if layout is None else f"int{layout.bits} of width {layout.width}"
