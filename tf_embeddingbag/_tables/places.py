"""Where a weight stands in a table, so that files hold tables whole and by name."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._framework import tf_variables

# A table's variables in the order of their rows, or any other variable alone.
Shards = list[Any]
# Like `name_of`.
Names = Callable[[Any], Any]


def mark_as_table(shards: Shards) -> None:
    for shard in shards:
        shard._first_shard = id(shards[0])


def name_table(weights: Sequence[keras.Variable], owner: object, name: str) -> None:
    """The tables of one owner are stored in the order of their names."""
    for weight in weights:
        if not hasattr(weight, "_table_name"):
            weight._table_name = id(owner), name


def has_place(variable: Any) -> bool:
    return hasattr(variable, "_first_shard") or hasattr(variable, "_table_name")


def is_shard(variable: Any) -> bool:
    """Whether it is a later one than the first, and so whether its table has several."""
    return bool(getattr(variable, "_first_shard", id(variable)) != id(variable))


def group_shards(variables: Sequence[Any]) -> list[Shards]:
    groups = collections.defaultdict(list)
    for variable in variables:
        groups[getattr(variable, "_first_shard", None) or (id(variable),)].append(variable)
    return list(groups.values())


def name_of(weight: Any) -> tuple[Any, Any] | None:
    """Its owner, and what that calls it."""
    return getattr(weight, "_table_name", None)


def named_positions(groups: list[Shards], names: Names = name_of) -> list[list[int]]:
    """For each owner of several named tables, where those are."""
    positions = collections.defaultdict(list)
    for position, (first, *_) in enumerate(groups):
        if name := names(first):
            positions[name[0]].append(position)
    return [own for own in positions.values() if len(own) > 1]


def sorted_by_name(groups: list[Shards], names: Names = name_of) -> list[Shards]:
    """The tables of an owner change places among themselves."""
    result = list(groups)
    for positions in named_positions(groups, names):
        own = sorted((groups[i] for i in positions), key=lambda parts: names(parts[0]))
        for position, parts in zip(positions, own, strict=True):
            result[position] = parts
    return result


def as_one(parts: Shards) -> Any:
    """For a checkpoint, in which it is one variable whatever the number of its parts."""
    if len(parts) == 1:
        return parts[0]
    bare = [tf_variables.bare_variable(part) for part in parts]
    if not hasattr(parts[0], "_whole") or parts[0]._whole.variables[-1] is not bare[-1]:
        parts[0]._whole = tf_variables.ShardedVariable(bare)
    return parts[0]._whole


def shape_of_whole(parts: Shards) -> tuple[int, ...]:
    rows = [sum(part.shape[0] for part in parts)] if len(parts[0].shape) else []
    return (*rows, *parts[0].shape[1:])


def read_whole(parts: Shards) -> Any:
    arrays = [np.asarray(part) for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def assign_whole(parts: Shards, array: Any) -> None:
    if len(parts) == 1:
        parts[0].assign(array)
        return
    if (found := np.shape(array)) != (shape := shape_of_whole(parts)):
        raise ValueError(f"The table has shape {found}, but {parts[0].path} has {shape}.")
    for part, rows in zip(parts, Partition.of_shards(parts).cut(np.asarray(array)), strict=True):
        part.assign(rows)
