"""Writes signatures as a SavedModel."""

import inspect
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.serving.recipe import Recipe, recipe
from tf_embeddingbag._framework import files, tracing
from tf_embeddingbag._framework.library import ops
from tf_embeddingbag._serving import scopes, updating
from tf_embeddingbag._serving.endpoint import Endpoint
from tf_embeddingbag.dynamic._copies import Frozen, Updatable

DEFAULT = "serving_default"
# What a SavedModel is made of. Other files in its directory, such as assets.extra, are the user's.
_ENTRIES = ("assets", "debug", "fingerprint.pb", "saved_model.pb", "saved_model.pbtxt", "variables")
_BY_HANDLE = Recipe(fuses=True, by_handle=True)


def write(
    endpoints: dict[str, Endpoint], path: str, portable: bool, updater: updating.Updater | None
) -> None:
    chosen, kind = (_BY_HANDLE, Updatable) if updater else (Recipe(fuses=True), Frozen)
    with scopes.stock_ops(chosen, kind) if portable else scopes.our_ops() as copies:
        root, signatures = _trace(endpoints)
        if portable:
            used = _ops_in(signatures.values())
            _check_stock_ops(used)
            if "ResourceGather" in used and not updater:  # The model's own, perhaps from a table.
                chosen = _BY_HANDLE
                with recipe.set_to(chosen):
                    root, signatures = _trace(endpoints)
        if updater:
            signatures[updating.SIGNATURE] = updater.trace(list(signatures.values()), copies)
        # Not the model itself, which would bring its optimizer and its tables' own ops.
        root.weights = _distinct(each for own in signatures.values() for each in own.variables)
        resources = map(tracing.resources_captured_by, signatures.values())
        root.resources = _distinct(each for own in resources for each in own)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with (
            recipe.set_to(chosen if portable else None),
            files.replacing_directory(path, _ENTRIES, "saved_model.pb") as partial,
        ):
            tf.saved_model.save(root, partial, signatures, options)
    if updater:
        updater.chain.is_source = True


def _trace(endpoints: dict[str, Endpoint]) -> tuple[tf.Module, dict[str, Any]]:
    root, default = tf.Module(), endpoints[DEFAULT]
    root.serve = tf.function(lambda *inputs: default.call(*inputs), default.specs, autograph=False)
    return root, {
        name: own.trace(root.serve if own is default else None) for name, own in endpoints.items()
    }


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())


def _ops_in(functions: Iterable[Any]) -> set[str]:
    graphs = [function.graph.as_graph_def() for function in functions]
    bodies = [own.node_def for graph in graphs for own in graph.library.function]
    return {node.op for nodes in (*bodies, *(graph.node for graph in graphs)) for node in nodes}


def _check_stock_ops(used: set[str]) -> None:
    if ours := {name for name in used if inspect.isfunction(getattr(ops, name, None))}:
        raise ValueError(
            f"The model uses {', '.join(sorted(ours))}, which a stock server lacks. Either it "
            "changes, counts or exports a dynamic table, or it calls a concrete function traced "
            "earlier. Leave that out, or pass portable=False."
        )
