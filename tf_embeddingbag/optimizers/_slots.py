"""An optimizer's state by table, where Keras keeps it by position.

A position changes with the number of shards, and with the order in which tables are listed.
"""

import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from tf_embeddingbag import _places, _private_api
from tf_embeddingbag._places import Parts

# In a checkpoint, the start of the names that do not depend on position.
_PREFIX = "whole_"
# In Keras's files, the key that says that tables are in the order of their names.
_BY_NAME = "tables_by_name"


class Ledger:
    """Of any Keras optimizer that trains a table of our layers: which slot is for which weight."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.variables = list(variables)
        # For each kind of slot, and for the weights themselves, by the id of the weight.
        self.columns: dict[str, dict[int, Any]] = {"weight": {id(v): v for v in variables}}

    def cells(self, groups: list[Parts]) -> Iterator[tuple[str, Parts]]:
        """Each kind of state of each group, with a name made of the kind and the group's place."""
        for kind, column in self.columns.items():
            for place, group in enumerate(groups):
                if all(id(weight) in column for weight in group):
                    yield f"{_PREFIX}{kind}_{place}", [column[id(weight)] for weight in group]

    def named_cells(self) -> dict[str, Parts]:
        return dict(self.cells(_places.sorted_by_name(_places.group_shards(self.variables))))


_ledgers: weakref.WeakKeyDictionary[keras.Optimizer, Ledger] = weakref.WeakKeyDictionary()


def open_ledger(optimizer: keras.Optimizer, variables: Sequence[Any]) -> None:
    """Before the optimizer makes its slots."""
    if any(map(_places.has_place, variables)):
        _ledgers[optimizer] = Ledger(variables)
        _private_api.restore_only_by_name(optimizer, _PREFIX)
        _restore_waiting(optimizer)


def record(optimizer: keras.Optimizer, weight: Any, name: str | None, slot: Any) -> None:
    if (ledger := _ledgers.get(optimizer)) is None:
        return
    for kind in (f"{name or 'slot'}{repeat or ''}" for repeat in itertools.count()):
        if ledger.columns.setdefault(kind, {}).setdefault(id(weight), slot) is slot:
            break
    _restore_waiting(optimizer)


def _named_state(optimizer: keras.Optimizer) -> dict[str, Parts]:
    """Its weights and all of its variables."""
    cells = _ledgers[optimizer].named_cells()
    slots = {
        id(part) for column in _ledgers[optimizer].columns.values() for part in column.values()
    }
    others = [each for each in _private_api.own_variables(optimizer) if id(each) not in slots]
    return cells | {f"{_PREFIX}other_{place}": [each] for place, each in enumerate(others)}


def _restore_waiting(optimizer: keras.Optimizer) -> None:
    """From a checkpoint that was restored before the optimizer was built."""
    if waiting := _private_api.awaiting_restoration(optimizer, _PREFIX):
        for name, parts in _named_state(optimizer).items():
            if name in waiting:
                _private_api.restore_now(optimizer, name, _places.as_one(parts))


def checkpoint_children(optimizer: keras.Optimizer, children: dict[str, Any]) -> dict[str, Any]:
    """Restoring reaches the named ones before Keras's lists, and then passes over those."""
    if optimizer not in _ledgers:
        return children
    state = _named_state(optimizer)
    if any(len(parts) > 1 for parts in state.values()):  # The lists would store each shard again.
        children = {name: child for name, child in children.items() if not _lists_variables(child)}
    return children | {name: _places.as_one(parts) for name, parts in state.items()}


def _lists_variables(child: Any) -> bool:
    return isinstance(child, list) and any(isinstance(each, keras.Variable) for each in child)


def _with_inner(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    return [each for each in with_inner(optimizer) if each in _ledgers]


def with_inner(optimizer: Any) -> list[Any]:
    """With those that a `LossScaleOptimizer` or a `MultiOptimizer` holds."""
    inner = [*getattr(optimizer, "optimizers", ()), getattr(optimizer, "inner_optimizer", None)]
    return [optimizer, *(each for own in inner if own is not None for each in with_inner(own))]


def _stored(optimizer: keras.Optimizer, by_name: bool) -> list[Parts]:
    """`optimizer.variables`, as a file of Keras's holds them."""
    replacements: dict[int, Parts] = {}
    for ledger in (_ledgers[each] for each in _with_inner(optimizer)):
        groups = _places.group_shards(ledger.variables)
        stored = ledger.named_cells() if by_name else dict(ledger.cells(groups))
        for name, (first, *others) in ledger.cells(groups):
            replacements |= {id(first): stored[name]} | {id(other): [] for other in others}
    return [parts for each in optimizer.variables if (parts := replacements.get(id(each), [each]))]


def save(optimizer: keras.Optimizer, store: Any) -> bool:
    """Returns False, and leaves it to Keras, for an optimizer without tables."""
    if optimizer not in _ledgers:
        return False
    for position, parts in enumerate(_stored(optimizer, by_name=True)):
        store[str(position)] = _places.read_whole(parts)
    if _places.named_positions(_places.group_shards(_ledgers[optimizer].variables)):
        store[_BY_NAME] = 1
    return True


def load(optimizer: keras.Optimizer, store: Any) -> bool:
    """Returns False, and leaves it to Keras, for a file that holds shards apart, as in 0.1."""
    keys = set(store.keys())
    stored = _stored(optimizer, by_name=_BY_NAME in keys)
    if optimizer not in _ledgers or len(keys - {_BY_NAME}) != len(stored):
        return False
    for position, parts in enumerate(stored):
        _places.assign_whole(parts, store[str(position)])
    return True


def forget(weight: keras.Variable) -> None:
    """Takes a weight that is no more, and its slots, out of every optimizer."""
    for optimizer, ledger in list(_ledgers.items()):
        if id(weight) in ledger.columns["weight"]:
            state = [column.pop(id(weight), None) for column in ledger.columns.values()]
            ledger.variables = [each for each in ledger.variables if each is not weight]
            _private_api.remove_from_optimizer(optimizer, weight, state)
