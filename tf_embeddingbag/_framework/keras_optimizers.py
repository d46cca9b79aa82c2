"""The private steps of Keras's optimizers, and their private state."""

import contextlib
import functools
import numbers
import types
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.trackable.data_structures import ListWrapper

from tf_embeddingbag._framework.saving import awaiting_restoration
from tf_embeddingbag._framework.scoped import outside_all_scopes
from tf_embeddingbag._framework.slices import values_of, widen, with_values

_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")


class Optimizer(keras.optimizers.Optimizer):
    """Lets a subclass step into Keras's `apply`, whose public hooks see one weight at a time.

    It defines `_prepare_gradients`, `_update_directly` and `_before_update_steps`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Keras reads, adds and assigns: three ops, between which another worker's step can be lost.
        if isinstance(counter := self._iterations.value, tf.Variable):
            self._iterations.assign_add = functools.partial(counter.assign_add, read_value=False)

    def _backend_apply_gradients(self, grads: list[Any], variables: list[Any]) -> None:
        super()._backend_apply_gradients(self._prepare_gradients(grads, variables), variables)

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        """Merged slices have the norm and the elements of the dense gradient."""
        clipped = super()._clip_gradients([values_of(gradient) for gradient in grads])
        return [with_values(*pair) for pair in zip(grads, clipped, strict=True)]

    def _apply_weight_decay(self, variables: list[Any]) -> None:
        """Left to the update, which knows the rows."""

    def _backend_update_step(self, grads: list[Any], variables: list[Any], rate: Any) -> None:
        _update(self, super()._backend_update_step, grads, variables, rate)

    def _distributed_tf_update_step(self, strategy: Any, pairs: list[Any], rate: Any) -> None:
        self._before_update_steps(strategy, pairs, rate)
        super()._distributed_tf_update_step(strategy, pairs, rate)

    def _strategy_of_weights(self) -> Any:
        return self._distribution_strategy

    def _sum_over_replicas(self, pairs: list[Any]) -> Any:
        return self._all_reduce_sum_gradients(pairs)

    def _place_of(self, variable: Any) -> int:
        return int(self._get_variable_index(variable))

    def _slot(self, variable: Any, kind: str) -> keras.Variable:
        """Keras keeps a list of each kind, such as "velocities". Most are private."""
        return getattr(self, kind if hasattr(self, kind) else f"_{kind}")[self._place_of(variable)]

    def _decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and self._use_weight_decay(variable)


def _update(optimizer: Any, by_keras: Any, grads: Any, variables: Any, rate: Any) -> None:
    if rest := optimizer._update_directly(list(zip(grads, variables, strict=True)), rate):
        by_keras(*zip(*rest, strict=True), rate)


class _Innermost(keras.optimizers.Optimizer):
    def _backend_update_step(self, grads: list[Any], variables: list[Any], rate: Any) -> None:
        _update(self, super()._backend_update_step, grads, variables, rate)


def subclass_of(ours: type[Optimizer], stock: type, name: str) -> Any:
    """One in which `stock` sees each step before any row changes, as Nadam must."""

    def pass_on(self: Any, *args: Any) -> None:
        super(Optimizer, self)._backend_update_step(*args)

    members = {"_backend_update_step": pass_on, "__module__": ours.__module__}
    return type(name, (ours, stock, _Innermost), members)


def stand_in_for(optimizer: Any, variable: Any, slots: dict[str, Any]) -> Any:
    """A copy that takes any weight for this one, and has these for the slots in its lists."""
    twin, key = object.__new__(type(optimizer)), optimizer._var_key(variable)
    vars(twin).update(vars(optimizer), _var_key=lambda _: key)
    for name, slot in slots.items():
        vars(twin)[name] = items = list(vars(optimizer)[name])
        items[optimizer._get_variable_index(variable)] = slot
    return twin


class LossScaling(keras.optimizers.LossScaleOptimizer):
    def _unscale_grads(self, grads: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """Keras is given bare values, in which unscaling cannot underflow."""
        values = [None if gradient is None else values_of(widen(gradient)) for gradient in grads]
        unscaled = super()._unscale_grads(values, variables)
        return [with_values(*pair) for pair in zip(grads, unscaled, strict=True)]


def rebuilt_as(kind: Any, source: Any, **changes: Any) -> Any:
    """With the settings of `source`, also those that its config leaves out."""
    config = source.get_config()
    if callable(source._learning_rate):  # A schedule or a function.
        config["learning_rate"] = source._learning_rate
    result = kind(**config | changes)
    shared = _shared_attributes() | set(changes)
    for name, value in vars(source).items():
        if name in _EXCLUSIONS or (
            name in vars(result) and name not in shared and _is_plain(value)
        ):
            setattr(result, name, value)
    return result


@functools.cache
def _shared_attributes() -> set[str]:
    """Those of every optimizer."""
    return set(vars(outside_all_scopes(lambda: keras.optimizers.Optimizer(0.1))))


def _is_plain(value: Any) -> bool:
    """Whether it can be a setting, and holds no state."""
    kinds = (numbers.Number, str, np.ndarray, types.FunctionType)
    leaves = tf.nest.flatten(value)
    return bool(leaves) and all(isinstance(leaf, kinds) for leaf in leaves)


def variables_trained_by(optimizer: Any) -> list[Any]:
    """Those that it was built for."""
    return list(optimizer._trainable_variables)


def own_variables(optimizer: Any) -> list[Any]:
    """Without those of the optimizers that it holds."""
    return list(optimizer._variables)


def lists_by_weight(optimizer: Any) -> dict[str, list[Any]]:
    """Its lists that have a variable, or None, for each weight. One is that of the weights."""
    count = len(optimizer._trainable_variables)
    return {
        name: items
        for name, items in vars(optimizer).items()
        if isinstance(items, list) and len(items) == count > 0 and name != "_variables"
        if all(item is None or isinstance(item, (keras.Variable, tf.Variable)) for item in items)
    }


def slots_of(optimizer: Any, weight: Any) -> dict[str, keras.Variable]:
    """By the names of their lists."""
    place = optimizer._get_variable_index(weight)
    found = {name: items[place] for name, items in lists_by_weight(optimizer).items()}
    return {name: own for name, own in found.items() if own is not None and own is not weight}


@contextlib.contextmanager
def replacing_value(optimizer: Any, weight: keras.Variable) -> Iterator[None]:
    """In this scope the weight may get another bare variable, by which Keras knows it."""
    old = optimizer._var_key(weight)
    yield
    for by_key in vars(optimizer).values():
        if isinstance(by_key, dict) and old in by_key:
            by_key[optimizer._var_key(weight)] = by_key[old]  # A checkpoint forbids removing.


def remove_from_optimizer(optimizer: Any, weight: Any) -> None:
    """As if it had been built without this weight."""
    place, lists = optimizer._get_variable_index(weight), lists_by_weight(optimizer)
    gone = {id(items[place]) for items in lists.values()}
    kept = {
        name: [*list(items)[:place], *list(items)[place + 1 :]] for name, items in lists.items()
    }
    kept["_variables"] = [each for each in optimizer._variables if id(each) not in gone]
    for name, items in kept.items():
        # A new list, because a checkpoint refuses one from which anything was deleted.
        vars(optimizer)[name] = optimizer._track_trackable(ListWrapper(items), name, overwrite=True)
    tracker = optimizer._tracker
    tracker.config["variables"] = tracker.config["variables"][0], optimizer._variables
    tracker.stored_ids["variables"] -= gone
    keys = map(optimizer._var_key, optimizer._trainable_variables)
    optimizer._trainable_variables_indices = {key: i for i, key in enumerate(keys)}


def restore_only_by_name(optimizer: Any, prefix: str) -> None:
    """If its state awaits restoration under this prefix, its lists take none by position."""
    if not awaiting_restoration(optimizer, prefix):
        return
    getattr(optimizer._variables, "_deferred_dependencies", {}).clear()
    for name, positions in list(optimizer._deferred_dependencies.items()):
        children = [child for at in positions for child in at.object_proto.children]
        if children and all(child.local_name.isdigit() for child in children):
            del optimizer._deferred_dependencies[name]
