"""Writes a model for serving."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tf_embeddingbag._inputs.arguments import blaming, choice
from tf_embeddingbag._serving import onnx_file, saved_model
from tf_embeddingbag._serving.endpoint import Endpoint
from tf_embeddingbag._serving.saved_model import DEFAULT
from tf_embeddingbag._serving.updating import SIGNATURE, Updater


def export(
    model: Any,
    path: str | os.PathLike[str],
    input_signature: Sequence[Any] | None = None,
    *,
    portable: bool = True,
    format: str = "saved_model",
    signatures: Mapping[str, Any] | None = None,
    updatable: bool = False,
) -> None:
    """Writes a SavedModel or an ONNX file that loads without this package.

    A SavedModel has the function `serve`, which is called like the model, and the signature
    `serving_default`, which takes and returns dense tensors by name. There, as in ONNX, a ragged
    `x` is `x_values` and `x_row_splits`, and a sparse one `x_indices`, `x_values` and
    `x_dense_shape`.

    Args:
        model: A model or a layer, which has been built, or a function.
        path: A directory, or for ONNX a file. An export that is there is replaced in one step.
        input_signature: For each argument of the model, its specs. By default, those of its inputs.
        portable: If false, keeps this package's faster ops, which the server must then load.
        format: `"saved_model"` or `"onnx"`.
        signatures: More of them by name, which share their tables. Each is like `model`, or a pair
            of that and its `input_signature`. A `serving_default` takes the place of the model's.
        updatable: Whether to add the signature `apply_delta`, which takes what `export_delta`
            gives for `model`. Whoever can call the server can then change the model.
    """
    if choice("format", format, ("saved_model", "onnx")) == "onnx":
        if signatures or updatable or not portable:
            raise ValueError(
                "An ONNX file is one fixed graph of standard ops, so it takes neither signatures, "
                "updatable=True nor portable=False. Write several files, or a SavedModel."
            )
        onnx_file.write(Endpoint(model, input_signature), os.fspath(path))
        return
    endpoints = _endpoints({} if signatures is None else signatures)
    if DEFAULT not in endpoints:
        endpoints[DEFAULT] = Endpoint(model, input_signature)
    elif input_signature is not None:
        raise ValueError(f"With a {DEFAULT} among the signatures, leave out input_signature.")
    if updatable and SIGNATURE in endpoints:
        raise ValueError(f"An updatable export has a signature {SIGNATURE!r} of its own.")
    saved_model.write(endpoints, os.fspath(path), portable, Updater(model) if updatable else None)


def _endpoints(signatures: Any) -> dict[str, Endpoint]:
    if not isinstance(signatures, Mapping) or not all(isinstance(k, str) and k for k in signatures):
        raise TypeError(f"signatures must be a dict by name, not {signatures!r}.")
    endpoints = {}
    for name, own in signatures.items():
        with blaming(f"Signature {name!r}"):
            is_pair = isinstance(own, (list, tuple)) and len(own) == 2
            endpoints[name] = Endpoint(*own) if is_pair else Endpoint(own)
    return endpoints
