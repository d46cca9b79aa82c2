"""The writers and readers of files that would lose a table, or fail on it."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.legacy.saving import legacy_h5_format
from keras.src.models.functional import Functional
from tensorflow.python.saved_model.load import Loader

from tf_embeddingbag._backends.serving.recipe import Recipe
from tf_embeddingbag._deltas import chain
from tf_embeddingbag._framework import tf_variables, tracing
from tf_embeddingbag._framework.patching import wrap
from tf_embeddingbag._serving.scopes import stock_ops
from tf_embeddingbag._tables import places
from tf_embeddingbag._tables.sharing import holds_ours
from tf_embeddingbag.dynamic._anchor import Anchor

_SAVING_FUNCTIONS = ("_serialize_to_tensors", "_restore_from_tensors")


@wrap(Loader, "_load_checkpoint_save_and_restore_functions")
def _finish_loading(attach: Any, loader: Any) -> None:
    """Makes the dynamic tables of a SavedModel whole, before their contents are restored."""
    attach(loader)
    for node in loader._nodes:
        if tf_variables.was_loaded(node) and hasattr(node, "storage"):
            node._track_trackable(node.storage, "storage")  # It may be the only way there.
        elif hasattr(node, "shard_0") and _SAVING_FUNCTIONS[0] in vars(node):
            # To save it again, TensorFlow would list these functions twice, and fail on that.
            vars(node)["_trackable_children"] = functools.partial(_children, node)


def _children(storage: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    children = type(storage)._trackable_children(storage, *args, **kwargs)
    return {name: child for name, child in children.items() if name not in _SAVING_FUNCTIONS}


@wrap(keras.Model, "export")
def _export(
    export: Any,
    model: keras.Model,
    filepath: Any,
    format: str = "tf_saved_model",
    *args: Any,
    **kwargs: Any,
) -> Any:
    """No other runtime has our ops."""
    if format == "tf_saved_model":
        return export(model, filepath, format, *args, **kwargs)
    own = vars(model).get("call")
    vars(model)["call"] = tracing.tracing_anew()(model.call)
    try:
        with stock_ops(Recipe()):
            return export(model, filepath, format, *args, **kwargs)
    finally:
        del vars(model)["call"]
        vars(model).update({"call": own} if own else {})


@wrap(legacy_h5_format, "save_model_to_hdf5")
def _save_legacy_h5(save: Any, model: keras.Model, *args: Any, **kwargs: Any) -> Any:
    """It would write over the old file, with the table's empty weight and none of its rows."""
    for weight in model.weights:
        if isinstance(weight, Anchor) or places.is_shard(weight):
            kind = "dynamic" if isinstance(weight, Anchor) else "sharded"
            raise ValueError(
                f"A legacy .h5 file cannot hold the {kind} table {weight.path}. Save to .keras or "
                "to .weights.h5."
            )
    return save(model, *args, **kwargs)


@wrap(tf.train.experimental.MaxShardSizePolicy, "__call__")
def _keep_empty_tensors(split: Any, policy: Any, shardable_tensors: Any) -> list[Any]:
    """It drops them, and then a dynamic table's weight and slots cannot be restored."""
    shards = list(split(policy, shardable_tensors))
    written = {key for shard in shards for key in shard}
    dropped = [each for each in shardable_tensors if each.checkpoint_key not in written]
    empty = {each.checkpoint_key: {each.slice_spec: each.tensor} for each in dropped}
    return [*shards, empty] if empty else shards


@wrap(keras.Layer, "_trackable_children")
def _with_contained_layers(find: Any, layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    """Keras leaves a layer in a list or a dict to the optimizer, which holds no frozen table.

    A checkpoint also keeps a model's place in its chain of deltas.
    """
    children = find(layer, *args, **kwargs)
    missing = {id(inner) for inner in layer._layers if holds_ours(inner)}
    if missing := missing - set(map(id, children.values())):
        for name, container in _containers_of(layer).items():
            children |= {path: own for path, own in _leaves(name, container) if id(own) in missing}
    is_checkpoint = (args[0] if args else kwargs.get("save_type", "checkpoint")) == "checkpoint"
    return children | chain.saved_children(layer) if is_checkpoint else children


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}/{key}", item)
    else:
        yield path, value


def _containers_of(layer: Any) -> dict[str, Any]:
    """The lists and dicts in which it has been given layers. A functional model has its graph."""
    if isinstance(layer, Functional) or getattr(layer, "_functional", None):
        return {}
    containers = {name: own for name, own in vars(layer).items() if isinstance(own, (dict, list))}
    return {name: own for name, own in containers.items() if hasattr(own, "tracker")}
