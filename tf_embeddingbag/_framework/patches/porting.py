"""Loads the weights of a model that had `keras.layers.Embedding` where this one has `EmbeddingBag`.

Keras's files name each layer in a list by its class and a count. The list goes by distance from the
output, so without the layers that pooled, a table and all that feeds it may have moved.
"""

import posixpath
import re
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.src.saving import saving_lib
from keras.src.utils.naming import to_snake_case

from tf_embeddingbag._backends.requests import grouped
from tf_embeddingbag._framework.patching import wrap
from tf_embeddingbag.layers import EmbeddingBag
from tf_embeddingbag.optimizers._slots import STOCK_PLACES

_STOCK = keras.layers.Embedding


class _Saved(NamedTuple):
    kind: type
    place: int  # Among those of its kind.
    path: str
    name: str | None


_Pair = tuple[Any, _Saved]


@wrap(keras.Model, "load_own_variables")
def _note_model(load: Any, model: keras.Model, store: Any) -> None:
    """Nothing tells the loading of a list whose list it is. The outermost model comes first."""
    if isinstance(store, saving_lib.H5IOStore):
        vars(store).setdefault("_model", model)
    load(model, store)


@wrap(saving_lib, "_load_container_state")
def _load_moved_layers_first(
    load: Any, container: Any, store: Any, assets: Any, inner_path: str, **options: Any
) -> None:
    """Keras then passes over them, as over any layer that it has visited."""
    items = container.values() if isinstance(container, dict) else container
    layers = [item for item in items if isinstance(item, keras.Layer)]
    waiting = [layer for layer in layers if id(layer) not in options["visited_saveables"]]
    if store and any(isinstance(layer, EmbeddingBag) for layer in waiting):
        pairs = _pairs(layers, waiting, store, inner_path, options["skip_mismatch"])
        if pairs and _takes_optimizer_state(store):
            _note_places(pairs, layers, store, inner_path)
        own = {name: value for name, value in options.items() if name != "visited_containers"}
        for layer, saved in pairs:
            saving_lib._load_state(layer, store, assets, inner_path=saved.path, **own)
    load(container, store, assets, inner_path=inner_path, **options)


def _pairs(
    layers: list[Any], waiting: list[Any], store: Any, inner_path: str, skips: bool
) -> list[_Pair]:
    """The tables, and the other layers that have moved. None unless the file is to be ported."""

    def saved(kind: type) -> list[_Saved]:
        stem = posixpath.join(inner_path, to_snake_case(kind.__name__))
        count = sum(type(own) is kind or (_is_table(own) and kind in kinds) for own in layers)
        paths = (f"{stem}_{place}" if place else stem for place in range(count))
        found = (_Saved(kind, i, path, _name_at(store, path)) for i, path in enumerate(paths))
        return [own for own in found if own.name or store.get(own.path).keys()]

    tables = list(filter(_is_table, waiting))
    kinds = dict.fromkeys([_STOCK, *map(type, tables)])
    if len(saved(_STOCK)) <= sum(type(table) is _STOCK for table in tables):
        return []
    pairs = _pair_tables(tables, [own for kind in kinds for own in saved(kind)], store, skips)
    for others in grouped((own for own in waiting if not _is_table(own)), type):
        if len(others) > 1 and any(layer.weights for layer in others):
            pairs += _pair_others(others, saved(type(others[0])))
    return pairs


def _is_table(layer: Any) -> bool:
    return type(layer) is _STOCK or isinstance(layer, EmbeddingBag)


def _name_at(store: Any, path: str) -> str | None:
    return getattr(store.get(path)._h5_entry_group, "attrs", {}).get("name")


def _pair_tables(tables: list[Any], saved: list[_Saved], store: Any, skips: bool) -> list[_Pair]:
    """By name, or else by shape."""
    pairs, tables, saved = _by_name(tables, saved)
    shapes = {
        own: np.shape(store.get(own.path)["0"]) for own in saved if store.get(own.path).keys()
    }
    for group in grouped(tables, lambda table: (table.input_dim, table.output_dim)):
        shape = (group[0].input_dim, group[0].output_dim)
        if len(rivals := [own for own in shapes if shapes[own] == shape]) == len(group):
            if len(group) > 1 and not _were_made_in_one_order(group, rivals):
                raise _ambiguity(group, rivals)
            pairs += zip(group, rivals, strict=True)
        elif not skips:
            raise ValueError(
                f"{[table.name for table in group]} must each have a table of shape {shape} in "
                f"the file, but those there are {list(shapes.values())}. For more rows, load at "
                "the old size and then call resize."
            )
    return pairs


def _pair_others(layers: list[Any], saved: list[_Saved]) -> list[_Pair]:
    """By name, or else by place as in Keras. None of them if that is where all are."""
    by_place = dict(zip(map(id, layers), saved, strict=False))
    pairs, layers, saved = _by_name(layers, saved)
    if len(layers) == len(saved):
        if _were_made_in_one_order(layers, saved) is False:
            raise _ambiguity(layers, saved)
        pairs += zip(layers, saved, strict=True)
    return [] if all(by_place.get(id(layer)) == own for layer, own in pairs) else pairs


def _by_name(layers: list[Any], saved: list[_Saved]) -> tuple[list[_Pair], list[Any], list[_Saved]]:
    """The pairs that have a name which the user gave, and the rest of each list."""
    given = {layer.name: layer for layer in layers if _serial(layer.name, type(layer)) is None}
    pairs = [(given[own.name], own) for own in saved if own.name in given]
    taken = {layer.name for layer, _ in pairs}
    return (
        pairs,
        [layer for layer in layers if layer.name not in taken],
        [own for own in saved if own.name not in taken],
    )


def _serial(name: str | None, kind: type) -> int | None:
    """Of a name that Keras has made up. They rise as layers of one class are made."""
    found = re.fullmatch(rf"{re.escape(to_snake_case(kind.__name__))}(?:_(\d+))?", name or "")
    return int(found[1] or 0) if found else None


def _were_made_in_one_order(layers: list[Any], saved: list[_Saved]) -> bool | None:
    """None if their names do not tell."""
    ours = [_serial(own.name, type(layers[0])) for own in layers]
    theirs = [_serial(own.name, saved[0].kind) for own in saved]
    if None in (*ours, *theirs):
        return None
    return np.array_equal(np.argsort(np.array(ours)), np.argsort(np.array(theirs)))


def _ambiguity(layers: list[Any], saved: list[_Saved]) -> ValueError:
    return ValueError(
        f"The file has the layers {[own.name for own in saved]}, and nothing says which is which "
        f"of {[own.name for own in layers]}. Give each a name= of its own in both models, or move "
        "their weights with get_weights and set_weights."
    )


def _takes_optimizer_state(store: Any) -> bool:
    """Builds an optimizer of the file's kind, whose state Keras would otherwise pass over."""
    optimizer = getattr(model := getattr(store, "_model", None), "optimizer", None)
    if model is None or optimizer is None:
        return False
    names = (optimizer.name, _name_at(store, "optimizer") or "")
    is_alike = len({re.sub(r"_\d+$|_", "", name.lower()) for name in names}) == 1
    count = len(store.get("optimizer").keys())
    if is_alike and not optimizer.built and count > len(optimizer.variables):
        optimizer.build(model.trainable_variables)
    has_slots = any(len(own.shape) for own in optimizer.variables)
    return has_slots and count > 2  # Which are the step and the learning rate.


def _note_places(pairs: list[_Pair], layers: list[Any], store: Any, inner_path: str) -> None:
    """The file's slots have no names. They are told apart by shape, and within a class by place."""
    kinds = {id(layer): saved.kind for layer, saved in pairs}
    for layer, saved in pairs:
        for i, weight in enumerate(layer.weights):
            place = (inner_path, saved.kind, i), saved.place
            vars(store).setdefault(STOCK_PLACES, {})[id(weight)] = place
        # A table can only have moved towards the end.
        earlier = layers[: layers.index(layer)] if _is_table(layer) and layer.trainable else []
        for other in (own for own in earlier if kinds.get(id(own)) is not saved.kind):
            if layer.weights[0].shape in [own.shape for own in other.trainable_weights]:
                raise ValueError(
                    f"{layer.name} and {other.name} have weights of one shape, so the optimizer's "
                    "state in the file could be that of either. To do without that state, call "
                    "load_weights before compile."
                )
