"""Writes a model as a SavedModel for serving."""

import contextlib
import inspect
import os
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _backend, _private_api, _signatures
from tf_embeddingbag._library import ops
from tf_embeddingbag.dynamic._frozen import freezing


def export(
    model: keras.Layer,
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
        model: A model or a layer, which has been built. Dynamic tables are frozen as they are now.
        path: A directory.
        input_signature: For each argument of the model, its specs. By default, those of its inputs.
        portable: If false, keeps this package's faster ops, which the server must then load.
    """
    if not model.built:
        raise ValueError(f"{model.name} has no weights yet. Call, fit or load it before exporting.")
    if input_signature is None:
        specs, names = _signatures.input_signature_of(model)
    else:
        specs = list(input_signature)
        names = _signatures.names_in(specs, "input")
    named_specs = _signatures.flatten(names, tf.nest.flatten(specs))

    def serve(*inputs: Any) -> Any:
        with _private_api.tracing_anew():
            return model(*inputs, training=False)

    @tf.function(autograph=False)
    def serving_default(*flat: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = root.serve(*tf.nest.pack_sequence_as(specs, flat, expand_composites=True))
        return _signatures.flatten(
            _signatures.names_in(outputs, "output"), tf.nest.flatten(outputs)
        )

    root = tf.Module()
    root.serve = tf.function(serve, specs, autograph=False)
    with contextlib.ExitStack() as scopes:
        if portable:
            scopes.enter_context(_backend.portable())
            scopes.enter_context(freezing())
        signature = serving_default.get_concrete_function(
            *(tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in named_specs.items())
        )
        if portable:
            _check_stock_ops(signature.graph)
        # Not the model itself, which would bring its optimizer and its tables' own ops.
        root.weights = list(signature.variables)
        root.resources = _private_api.resources_captured_by(signature)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, os.fspath(path), signature, options)


def _check_stock_ops(graph: tf.Graph) -> None:
    functions = graph.as_graph_def().library.function
    used = {node.op for function in functions for node in function.node_def}
    if ours := {name for name in used if inspect.isfunction(getattr(ops, name, None))}:
        raise ValueError(
            f"The model uses {', '.join(sorted(ours))}, which a stock server lacks. Either it "
            "changes or counts a dynamic table, or it calls a concrete function traced earlier."
        )
