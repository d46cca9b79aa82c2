"""Writes a model as a SavedModel for serving."""

import contextlib
import inspect
import os
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._backends import choice
from tf_embeddingbag._backends.portable.lookups import is_serving
from tf_embeddingbag._framework import files, keras_layers, tracing
from tf_embeddingbag._framework.library import ops
from tf_embeddingbag._serving import signatures
from tf_embeddingbag.dynamic._frozen import freezing

# What a SavedModel is made of. Other files in its directory, such as assets.extra, are the user's.
_ENTRIES = ("assets", "debug", "fingerprint.pb", "saved_model.pb", "saved_model.pbtxt", "variables")
_UNBUILT = "{} has no weights yet. Call, fit or load it before exporting."


def export(
    model: Any,
    path: str | os.PathLike[str],
    input_signature: Sequence[Any] | None = None,
    *,
    portable: bool = True,
) -> None:
    """Writes a SavedModel that loads without this package.

    It has the function `serve`, which is called like the model, and the signature
    `serving_default`, which takes and returns dense tensors by name. There a ragged `x` is
    `x_values` and `x_row_splits`, and a sparse one `x_indices`, `x_values` and `x_dense_shape`.

    Args:
        model: A model or a layer, which has been built, or a function. Dynamic tables are frozen
            as they are now.
        path: A directory. An export that is there is replaced in one step.
        input_signature: For each argument of the model, its specs. By default, those of its inputs.
        portable: If false, keeps this package's faster ops, which the server must then load.
    """
    is_layer = isinstance(model, keras.Layer)
    if not callable(model):
        raise TypeError(f"model must be a Keras model, a layer or a function, not {model!r}.")
    if is_layer and not model.built and any(map(_awaits_weights, keras_layers.all_layers(model))):
        raise ValueError(_UNBUILT.format(model.name))
    weights = len(model.weights) if is_layer else 0
    if input_signature is None:
        input_signature = getattr(model, "input_signature", None)  # That of a tf.function.
    if input_signature is None:
        specs, names = signatures.input_signature_of(model)
    else:
        specs = list(input_signature)
        names = signatures.names_in(specs, "input")
    named_specs = signatures.flatten(names, tf.nest.flatten(specs))

    def serve(*inputs: Any) -> Any:
        with tracing.tracing_anew():
            return model(*inputs, training=False) if is_layer else model(*inputs)

    @tf.function(autograph=False)
    def serving_default(*flat: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = root.serve(*tf.nest.pack_sequence_as(specs, flat, expand_composites=True))
        return signatures.flatten(signatures.names_in(outputs, "output"), tf.nest.flatten(outputs))

    root = tf.Module()
    root.serve = tf.function(serve, specs, autograph=False)
    with stock_ops() if portable else _for_serving():
        signature = serving_default.get_concrete_function(
            *(tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in named_specs.items())
        )
        if is_layer and len(model.weights) > weights:
            raise ValueError(_UNBUILT.format(f"Part of {model.name}"))
        if portable:
            _check_stock_ops(signature.graph)
        # Not the model itself, which would bring its optimizer and its tables' own ops.
        root.weights = list(signature.variables)
        root.resources = tracing.resources_captured_by(signature)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with files.replacing_directory(os.fspath(path), _ENTRIES, "saved_model.pb") as partial:
            tf.saved_model.save(root, partial, signature, options)


def _awaits_weights(layer: keras.Layer) -> bool:
    return not layer.built and type(layer).build is not keras.Layer.build


@contextlib.contextmanager
def _for_serving() -> Iterator[None]:
    try:
        with is_serving.set_to(True):
            yield
    finally:
        tracing.forget_new_traces()


@contextlib.contextmanager
def stock_ops() -> Iterator[None]:
    """In this scope, a model is traced for a server that lacks this package."""
    with _for_serving(), choice.portable(), freezing():
        yield


def _check_stock_ops(graph: tf.Graph) -> None:
    functions = graph.as_graph_def().library.function
    used = {node.op for function in functions for node in function.node_def}
    if ours := {name for name in used if inspect.isfunction(getattr(ops, name, None))}:
        raise ValueError(
            f"The model uses {', '.join(sorted(ours))}, which a stock server lacks. Either it "
            "changes, counts or exports a dynamic table, or it calls a concrete function traced "
            "earlier. Leave that out, or pass portable=False."
        )
