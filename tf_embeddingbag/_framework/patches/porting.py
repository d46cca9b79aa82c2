"""Loads the weights of a model that had `keras.layers.Embedding` where this one has `EmbeddingBag`.

Keras's files name each layer in a list by its class and a count.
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


class _Saved(NamedTuple):
    place: int
    path: str
    name: str | None
    shape: tuple[int, ...]


@wrap(keras.Model, "load_own_variables")
def _note_model(load: Any, model: keras.Model, store: Any) -> None:
    """Nothing tells the loading of a list whose list it is. The outermost model comes first."""
    if isinstance(store, saving_lib.H5IOStore):
        vars(store).setdefault("_model", model)
    load(model, store)


@wrap(saving_lib, "_load_container_state")
def _load_tables_first(
    load: Any, container: Any, store: Any, assets: Any, inner_path: str, **options: Any
) -> None:
    """Keras then passes over them, as over any layer that it has visited."""
    layers = container.values() if isinstance(container, dict) else container
    tables = [own for own in layers if type(own) is keras.layers.Embedding or _is_ours(own)]
    if store and _lacks_ours(store, inner_path, tables):
        own = {name: value for name, value in options.items() if name != "visited_containers"}
        saved = _saved_tables(store, inner_path, len(tables))
        waiting = [each for each in tables if id(each) not in options["visited_saveables"]]
        for layer, found in _paired(waiting, saved):
            saving_lib._load_state(layer, store, assets, inner_path=found.path, **own)
            stock_places = vars(store).setdefault(STOCK_PLACES, {})
            stock_places[id(layer.weights[0])] = inner_path, found.place
            _build_optimizer(store)
    load(container, store, assets, inner_path=inner_path, **options)


def _is_ours(layer: Any) -> bool:
    return isinstance(layer, EmbeddingBag)


def _paths(inner_path: str, kind: type, count: int) -> list[str]:
    stem = posixpath.join(inner_path, to_snake_case(kind.__name__))
    return [f"{stem}_{i}" if i else stem for i in range(count)]


def _lacks_ours(store: Any, inner_path: str, tables: list[Any]) -> bool:
    kinds = {type(table) for table in tables if _is_ours(table)}
    paths = [path for kind in kinds for path in _paths(inner_path, kind, len(tables))]
    return bool(paths) and not any(store.get(path).keys() for path in paths)


def _saved_tables(store: Any, inner_path: str, count: int) -> list[_Saved]:
    return [
        _Saved(place, path, _saved_name(store, path), store["0"].shape)
        for place, path in enumerate(_paths(inner_path, keras.layers.Embedding, count))
        if "0" in store.get(path).keys()  # noqa: SIM118 (it is no dict)
    ]


def _saved_name(store: Any, path: str) -> str | None:
    return getattr(store.get(path)._h5_entry_group, "attrs", {}).get("name")


def _paired(layers: list[Any], saved: list[_Saved]) -> list[tuple[Any, _Saved]]:
    """By name, or else by shape. A layer's place is not enough: it moves if pooling layers go."""
    by_name = {own.name: own for own in saved}
    named = [own for own in layers if own.name in by_name and _serial(own.name, type(own)) is None]
    pairs = [(layer, by_name[layer.name]) for layer in named]
    taken = {layer.name for layer in named}
    for group in grouped((own for own in layers if own.name not in taken), _shape_of):
        rivals = [
            own for own in saved if own.shape == _shape_of(group[0]) and own.name not in taken
        ]
        if len(rivals) != len(group):  # For Keras to judge.
            continue
        if len(group) > 1 and not _were_made_in_one_order(group, rivals):
            raise ValueError(
                f"The file has the tables {[own.name for own in rivals]} of one shape, and nothing "
                f"says which is which of {[own.name for own in group]}. Give each EmbeddingBag the "
                "name= of its Embedding, or move the tables with get_weights and set_weights."
            )
        pairs += zip(group, rivals, strict=True)
    return pairs


def _shape_of(layer: Any) -> tuple[int, int]:
    return layer.input_dim, layer.output_dim


def _serial(name: str | None, kind: type) -> int | None:
    """Of a name that Keras has made up. They rise as layers of one class are made."""
    found = re.fullmatch(rf"{re.escape(to_snake_case(kind.__name__))}(?:_(\d+))?", name or "")
    return int(found[1] or 0) if found else None


def _were_made_in_one_order(layers: list[Any], saved: list[_Saved]) -> bool:
    ours = [_serial(own.name, type(layers[0])) for own in layers]
    theirs = [_serial(own.name, keras.layers.Embedding) for own in saved]
    is_known = None not in (*ours, *theirs)
    return is_known and np.array_equal(np.argsort(np.array(ours)), np.argsort(np.array(theirs)))


def _build_optimizer(store: Any) -> None:
    """Or Keras would pass over its state. Only if that is of the same kind of optimizer."""
    optimizer = getattr(model := getattr(store, "_model", None), "optimizer", None)
    if model is None or optimizer is None or optimizer.built:
        return
    names = (optimizer.name, _saved_name(store, "optimizer") or "")
    is_alike = len({re.sub(r"_\d+$|_", "", name.lower()) for name in names}) == 1
    if is_alike and len(store.get("optimizer").keys()) > len(optimizer.variables):
        optimizer.build(model.trainable_variables)
