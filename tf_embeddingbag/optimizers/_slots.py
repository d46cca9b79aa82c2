"""An optimizer's state by table, where Keras keeps it by position.

A position changes with the number of shards, and with the order in which tables are listed.
"""

import collections
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import keras

from tf_embeddingbag import _places, _private_api
from tf_embeddingbag._places import Parts
from tf_embeddingbag._scoped import Scoped

# In a checkpoint, the start of the names that do not depend on position.
_PREFIX = "whole_"
# In Keras's files, the key that says that tables are in the order of their names.
_BY_NAME = "tables_by_name"
# Which Keras 3.12 lacks.
_MULTI_OPTIMIZER: Any = getattr(keras.optimizers, "MultiOptimizer", ())
# The weight and the name of the slot that is being made.
new_slot = Scoped[tuple[Any, str | None] | None](None)


class Ledger:
    """Of any Keras optimizer that trains a table of our layers: which slot is for which weight."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.variables = list(variables)
        # For each kind of slot, and for the weights themselves, by the id of the weight.
        self.columns: dict[str, dict[int, Any]] = {"weight": {id(v): v for v in variables}}


# By their ids, since a user's optimizer need not be hashable.
_with_ledgers = weakref.WeakValueDictionary[int, keras.Optimizer]()


def _ledger(optimizer: Any) -> Ledger:
    ledger: Ledger = vars(optimizer)["_ledger"]
    return ledger


def open_ledger(optimizer: keras.Optimizer, variables: Sequence[Any]) -> None:
    """Before the optimizer makes its slots."""
    if any(map(_places.has_place, variables)):
        _with_ledgers[id(optimizer)] = optimizer
        vars(optimizer)["_ledger"] = Ledger(variables)
        _private_api.restore_only_by_name(optimizer, _PREFIX)
        restore_waiting(optimizer)


def record(optimizer: keras.Optimizer, variable: keras.Variable) -> None:
    """For each variable that an optimizer adds."""
    if id(optimizer) in _with_ledgers and (slot := new_slot.get()) is not None:
        columns, (weight, name) = _ledger(optimizer).columns, slot
        for kind in (f"{name or 'slot'}{repeat or ''}" for repeat in itertools.count()):
            if columns.setdefault(kind, {}).setdefault(id(weight), variable) is variable:
                break
    restore_waiting(optimizer)


def _other_columns(optimizer: keras.Optimizer) -> dict[str, dict[int, Any]]:
    """Lists with a variable for each weight, in a shape of its own, as Adafactor has."""
    ledger = _ledger(optimizer)
    known = {id(slot) for column in ledger.columns.values() for slot in column.values()}
    return {
        name: {
            id(weight): slot
            for weight, slot in zip(ledger.variables, items, strict=True)
            if isinstance(slot, keras.Variable) and id(slot) not in known
        }
        for name, items in _private_api.lists_by_weight(optimizer).items()
    }


def _cells(optimizer: keras.Optimizer, by_name: bool = True) -> dict[str, Parts]:
    """Each kind of state of each table or weight, under the kind and the weight's place."""
    ledger = _ledger(optimizer)
    groups = _places.group_shards(ledger.variables)
    return {
        f"{_PREFIX}{kind}_{place}": [column[id(weight)] for weight in group]
        for kind, column in (_other_columns(optimizer) | ledger.columns).items()
        for place, group in enumerate(_places.sorted_by_name(groups) if by_name else groups)
        # Only a slot that is shaped by its weight can be joined like it.
        if all(id(weight) in column for weight in group)
        and (kind in ledger.columns or len(group) == 1)
    }


def _named_state(optimizer: keras.Optimizer) -> dict[str, Parts]:
    """Its weights and all of its variables."""
    columns, cells = _ledger(optimizer).columns.values(), _cells(optimizer)
    slots = {id(slot) for column in columns for slot in column.values()}
    others = [each for each in _private_api.own_variables(optimizer) if id(each) not in slots]
    # Counted with the rest, because a list that is still being filled is not yet known as one.
    listed = {id(part) for parts in cells.values() for part in parts}
    return cells | {
        f"{_PREFIX}other_{i}": [each] for i, each in enumerate(others) if id(each) not in listed
    }


def restore_waiting(optimizer: keras.Optimizer) -> None:
    """From a checkpoint that was restored before the optimizer was built.

    Also before its state is used: a list is filled after its last variable is added.
    """
    if id(optimizer) not in _with_ledgers:
        return
    if waiting := _private_api.awaiting_restoration(optimizer, _PREFIX):
        for name, parts in _named_state(optimizer).items():
            if name in waiting:
                _private_api.restore_now(optimizer, name, _places.as_one(parts))


def checkpoint_children(optimizer: keras.Optimizer, children: dict[str, Any]) -> dict[str, Any]:
    """Restoring reaches the named ones before Keras's lists, and then passes over those."""
    if id(optimizer) not in _with_ledgers:
        return children
    restore_waiting(optimizer)
    state = _named_state(optimizer)
    if any(len(parts) > 1 for parts in state.values()):  # The lists would store each shard again.
        children = {name: child for name, child in children.items() if not _lists_variables(child)}
    return children | {name: _places.as_one(parts) for name, parts in state.items()}


def _lists_variables(child: Any) -> bool:
    return isinstance(child, list) and any(isinstance(each, keras.Variable) for each in child)


def with_inner(optimizer: Any) -> list[Any]:
    """With those that a `LossScaleOptimizer` or a `MultiOptimizer` holds."""
    inner = []
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = [optimizer.inner_optimizer]
    elif isinstance(optimizer, _MULTI_OPTIMIZER):
        inner = optimizer.optimizers
    return [optimizer, *(each for own in inner for each in with_inner(own))]


def _stored(optimizer: keras.Optimizer, by_name: bool) -> list[Parts]:
    """`optimizer.variables`, as a file of Keras's holds them."""
    replacements: dict[int, Parts] = {}
    for each in (each for each in with_inner(optimizer) if id(each) in _with_ledgers):
        kinds = collections.defaultdict(list)
        for name, parts in _cells(each, by_name).items():
            kinds[name.rpartition("_")[0]].append(parts)
        for name, (first, *others) in _cells(each, by_name=False).items():
            stored = kinds[name.rpartition("_")[0]].pop(0)
            replacements |= {id(first): stored} | {id(other): [] for other in others}
    return [parts for each in optimizer.variables if (parts := replacements.get(id(each), [each]))]


def save(optimizer: keras.Optimizer, store: Any) -> bool:
    """Returns False, and leaves it to Keras, for an optimizer without tables."""
    if id(optimizer) not in _with_ledgers:
        return False
    restore_waiting(optimizer)
    for position, parts in enumerate(_stored(optimizer, by_name=True)):
        store[str(position)] = _places.read_whole(parts)
    if _places.named_positions(_places.group_shards(_ledger(optimizer).variables)):
        store[_BY_NAME] = 1
    return True


def load(optimizer: keras.Optimizer, store: Any) -> bool:
    """Returns False, and leaves it to Keras, for a file that holds shards apart, as in 0.1."""
    if id(optimizer) not in _with_ledgers:
        return False
    restore_waiting(optimizer)
    keys = set(store.keys())
    stored = _stored(optimizer, by_name=_BY_NAME in keys)
    if len(keys - {_BY_NAME}) != len(stored):
        return False
    for position, parts in enumerate(stored):
        _places.assign_whole(parts, store[str(position)])
    return True


def forget(weight: keras.Variable) -> None:
    """Takes a weight that is no more, and its slots, out of every optimizer."""
    for optimizer in list(_with_ledgers.values()):
        if id(weight) in (ledger := _ledger(optimizer)).columns["weight"]:
            _private_api.remove_from_optimizer(optimizer, weight)
            ledger.variables = [each for each in ledger.variables if each is not weight]
            for column in ledger.columns.values():
                column.pop(id(weight), None)
