"""Keras's choice of XLA, and the end of a trace."""

from typing import Any

import keras
from tensorflow.python.framework.auto_control_deps import AutomaticControlDependencies

from tf_embeddingbag._backends.choice import allows_automatic_xla
from tf_embeddingbag._framework import xla_graphs
from tf_embeddingbag._framework.keras_layers import Keras3Layer
from tf_embeddingbag._framework.patching import wrap


@wrap(keras.Model, "_resolve_auto_jit_compile")
def _choose_xla(choose: Any, model: keras.Model) -> bool:
    """A layer's only say is `supports_jit`, which would also overrule `jit_compile=True`."""
    if not choose(model):
        return False
    has_our_layers = any(isinstance(layer, Keras3Layer) for layer in model._flatten_layers())
    return allows_automatic_xla() or not has_our_layers


@wrap(AutomaticControlDependencies, "__exit__")
def _finish(order_ops: Any, scope: Any, error: Any, *details: Any) -> None:
    """Or a bad id under XLA would leave other values in the variables.

    TensorFlow has no hook for the end of a trace that a nested scope does not set off.
    """
    order_ops(scope, error, *details)
    if error is None and (graph := getattr(scope, "_graph", None)) is not None:
        xla_graphs.finish(graph)
