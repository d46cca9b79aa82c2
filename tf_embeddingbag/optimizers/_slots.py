"""An optimizer's state by table, where Keras keeps it by position.

A position changes with the number of shards, and with the order in which tables are listed.
"""

import collections
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras

from tf_embeddingbag._framework import keras_optimizers, saving
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._tables import places
from tf_embeddingbag._tables.places import Shards

# In a checkpoint, the start of the names that do not depend on position.
_PREFIX = "whole_"
# In Keras's files, the key that says that tables are in the order of their names.
_BY_NAME = "tables_by_name"
# On the open file of a stock model: by the id of a weight, what it may have changed places with,
# and its place among those.
STOCK_PLACES = "_stock_places"
# Which Keras 3.12 lacks.
_MULTI_OPTIMIZER: Any = getattr(keras.optimizers, "MultiOptimizer", ())
# The weight and the name of the slot that is being made.
new_slot = Scoped[tuple[Any, str | None] | None](None)


# By their ids, since a user's optimizer need not be hashable.
_with_ledgers = weakref.WeakValueDictionary[int, keras.Optimizer]()


class Ledger:
    """Of any Keras optimizer that trains a table of our layers: which slot is for which weight."""

    def __init__(self, optimizer: keras.Optimizer, variables: Sequence[Any]) -> None:
        """Before the optimizer makes its slots."""
        self._optimizer, self._weights = weakref.proxy(optimizer), list(variables)
        # For each kind of slot, and for the weights themselves, by the id of the weight.
        self._columns: dict[str, dict[int, Any]] = {"weight": {id(v): v for v in variables}}
        _with_ledgers[id(optimizer)], vars(optimizer)["_ledger"] = optimizer, self
        keras_optimizers.restore_only_by_name(optimizer, _PREFIX)
        self.restore_waiting()

    def record(self, variable: keras.Variable) -> None:
        """For each variable that the optimizer adds."""
        if (slot := new_slot.get()) is not None:
            weight, name = slot
            for kind in (f"{name or 'slot'}{repeat or ''}" for repeat in itertools.count()):
                if self._columns.setdefault(kind, {}).setdefault(id(weight), variable) is variable:
                    break
        self.restore_waiting()

    def _slot_ids(self) -> set[int]:
        return {id(slot) for column in self._columns.values() for slot in column.values()}

    def _other_columns(self) -> dict[str, dict[int, Any]]:
        """Lists with a variable for each weight, in a shape of its own, as Adafactor has."""
        known = self._slot_ids()
        return {
            name: {
                id(weight): slot
                for weight, slot in zip(self._weights, items, strict=True)
                if isinstance(slot, keras.Variable) and id(slot) not in known
            }
            for name, items in keras_optimizers.lists_by_weight(self._optimizer).items()
        }

    def _cells(self, names: places.Names = places.name_of) -> dict[str, Shards]:
        """Each kind of state of each table or weight, under the kind and the weight's place."""
        groups = places.group_shards(self._weights)
        return {
            f"{_PREFIX}{kind}_{place}": [column[id(weight)] for weight in group]
            for kind, column in (self._other_columns() | self._columns).items()
            for place, group in enumerate(places.sorted_by_name(groups, names))
            # Only a slot that is shaped by its weight can be joined like it.
            if all(id(weight) in column for weight in group)
            and (kind in self._columns or len(group) == 1)
        }

    def _named_state(self) -> dict[str, Shards]:
        """Its weights and all of its variables."""
        cells, slots = self._cells(), self._slot_ids()
        others = [v for v in keras_optimizers.own_variables(self._optimizer) if id(v) not in slots]
        # Counted with the rest, because a list that is still being filled is not yet known as one.
        listed = {id(part) for parts in cells.values() for part in parts}
        unlisted = ((i, each) for i, each in enumerate(others) if id(each) not in listed)
        return cells | {f"{_PREFIX}other_{i}": [each] for i, each in unlisted}

    def restore_waiting(self) -> None:
        """From a checkpoint that was restored before the optimizer was built.

        Also before its state is used: a list is filled after its last variable is added.
        """
        if waiting := saving.awaiting_restoration(self._optimizer, _PREFIX):
            for name, parts in self._named_state().items():
                if name in waiting:
                    saving.restore_now(self._optimizer, name, places.as_one(parts))

    def checkpoint_children(self, children: dict[str, Any]) -> dict[str, Any]:
        """Restoring reaches the named ones before Keras's lists, and then passes over those."""
        self.restore_waiting()
        state = self._named_state()
        if any(len(parts) > 1 for parts in state.values()):  # The lists would repeat each shard.
            children = {name: own for name, own in children.items() if not _lists_variables(own)}
        return children | {name: places.as_one(parts) for name, parts in state.items()}

    def _stored(self, names: places.Names) -> list[Shards]:
        """`optimizer.variables`, as a file of Keras's holds them."""
        self.restore_waiting()
        joined: dict[int, Shards] = {}
        for ledger in filter(None, map(ledger_of, with_inner(self._optimizer))):
            kinds = collections.defaultdict(list)
            for name, parts in ledger._cells(names).items():
                kinds[name.rpartition("_")[0]].append(parts)
            for name, (first, *others) in ledger._cells(_unnamed).items():
                stored = kinds[name.rpartition("_")[0]].pop(0)
                joined |= {id(first): stored} | {id(other): [] for other in others}
        return [parts for v in self._optimizer.variables if (parts := joined.get(id(v), [v]))]

    def save(self, store: Any) -> None:
        for position, parts in enumerate(self._stored(places.name_of)):
            store[str(position)] = places.read_whole(parts)
        if places.named_positions(places.group_shards(self._weights)):
            store[_BY_NAME] = 1

    def load(self, store: Any) -> bool:
        """Returns False, and leaves it to Keras, for a file that holds shards apart, as in 0.1."""
        keys = set(store.keys())
        stock_places = getattr(store, STOCK_PLACES, {})
        names = places.name_of if _BY_NAME in keys else _unnamed
        stored = self._stored(lambda weight: names(weight) or stock_places.get(id(weight)))
        if len(keys - {_BY_NAME}) != len(stored):
            return False
        arrays = (store[str(position)] for position in range(len(stored)))  # One at a time.
        # Without the layers that pooled for it, a table may have moved among other weights.
        pairs = _by_shape(stored, arrays) if stock_places else zip(stored, arrays, strict=True)
        for parts, array in pairs:
            places.assign_whole(parts, array)
        return True


def _by_shape(variables: list[Shards], arrays: Iterable[Any]) -> Iterator[tuple[Shards, Any]]:
    """Each array with the next variable that has its shape."""
    waiting = collections.defaultdict(list)
    for parts in reversed(variables):
        waiting[places.shape_of_whole(parts)].append(parts)
    for array in arrays:
        if not waiting[array.shape]:
            raise ValueError(f"The optimizer has no slot for the file's of shape {array.shape}.")
        yield waiting[array.shape].pop(), array


def _unnamed(weight: Any) -> None:
    return None


def ledger_of(optimizer: Any) -> Ledger | None:
    return vars(optimizer).get("_ledger")  # type: ignore[no-any-return]


def optimizers_of(weight: keras.Variable) -> list[Any]:
    """Those that were built for a table of our layers."""
    optimizers = list(_with_ledgers.values())
    return [own for own in optimizers if id(weight) in vars(own)["_ledger"]._columns["weight"]]


def forget(weight: keras.Variable) -> None:
    """Takes a weight that is no more, and its slots, out of every optimizer."""
    for optimizer in optimizers_of(weight):
        keras_optimizers.remove_from_optimizer(optimizer, weight)
        ledger = vars(optimizer)["_ledger"]
        ledger._weights = [each for each in ledger._weights if each is not weight]
        for column in ledger._columns.values():
            column.pop(id(weight), None)


def with_inner(optimizer: Any) -> list[Any]:
    """With those that a `LossScaleOptimizer` or a `MultiOptimizer` holds."""
    inner = []
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = [optimizer.inner_optimizer]
    elif isinstance(optimizer, _MULTI_OPTIMIZER):
        inner = optimizer.optimizers
    return [optimizer, *(each for own in inner for each in with_inner(own))]


def _lists_variables(child: Any) -> bool:
    return isinstance(child, list) and any(isinstance(each, keras.Variable) for each in child)
