"""What Keras's own optimizers do with our tables."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _marks, _private_api
from tf_embeddingbag._private_api import wrap
from tf_embeddingbag.dynamic._anchor import (
    Anchor,
    anchor_or_same,
    refuse_if_loaded,
    refuse_optimizer,
)
from tf_embeddingbag.optimizers import LossScaleOptimizer, _fixed, _slots
from tf_embeddingbag.optimizers._base import SparseOptimizer
from tf_embeddingbag.optimizers._update import with_values

_OURS = (SparseOptimizer, LossScaleOptimizer)


def _new_loss_scale_optimizer(kind: type, inner_optimizer: Any = None, *_: Any, **__: Any) -> Any:
    """Keras's, which `compile` adds, sweeps the table and can miss a repeated row's overflow."""
    holds_ours = any(isinstance(each, _OURS) for each in _slots.with_inner(inner_optimizer))
    is_replaced = holds_ours and kind is keras.optimizers.LossScaleOptimizer
    return object.__new__(LossScaleOptimizer if is_replaced else kind)


keras.optimizers.LossScaleOptimizer.__new__ = _new_loss_scale_optimizer


def _apply(
    apply: Any, optimizer: Any, grads: Sequence[Any], trainable_variables: Any = None
) -> Any:
    """Keras's rules cannot reach a dynamic table, and are wrong where slices repeat a row."""
    variables = trainable_variables
    if variables is None:
        variables = _private_api.variables_trained_by(optimizer)
    else:
        variables = trainable_variables = list(variables)
    if len(variables) != len(grads):  # For Keras to judge.
        return apply(optimizer, grads, trainable_variables)
    is_ours = isinstance(optimizer, _OURS)
    for gradient, variable in zip(grads, variables, strict=True):
        if gradient is not None:
            refuse_if_loaded(variable)
            if not is_ours and isinstance(anchor_or_same(variable), Anchor):
                refuse_optimizer()
    if not is_ours:
        grads = [_merged(*pair) for pair in zip(grads, variables, strict=True)]
    return apply(optimizer, grads, trainable_variables)


wrap(keras.Optimizer, "apply")(_apply)
wrap(keras.optimizers.LossScaleOptimizer, "apply")(_apply)


@wrap(keras.Optimizer, "_all_reduce_sum_gradients")
def _join_replicas(join: Any, optimizer: Any, pairs: Any) -> Any:
    """Which brings repeated rows back."""
    joined = join(optimizer, pairs)
    if isinstance(optimizer, _OURS) or tf.distribute.get_strategy().num_replicas_in_sync == 1:
        return joined
    return [(_merged(gradient, variable), variable) for gradient, variable in joined]


def _merged(gradient: Any, variable: Any) -> Any:
    if not isinstance(gradient, tf.IndexedSlices) or _marks.marks_of(variable) is None:
        return gradient
    merged = _fixed.merge(_fixed.without_blanks(gradient, variable), variable)
    return with_values(merged, tf.cast(merged.values, gradient.dtype))


# The rest has every optimizer store its slots by table. See optimizers/_slots.py.


@wrap(keras.Optimizer, "build")
def _build(build: Any, optimizer: Any, variables: Sequence[Any]) -> None:
    _slots.open_ledger(optimizer, variables)
    build(optimizer, variables)


@wrap(keras.Optimizer, "add_variable_from_reference")
def _add_slot(
    add: Any,
    optimizer: Any,
    reference_variable: Any,
    name: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    with _slots.new_slot.set_to((reference_variable, name)):
        return add(optimizer, reference_variable, name, *args, **kwargs)


@wrap(keras.Optimizer, "add_variable")
def _add_variable(add: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    variable = add(optimizer, *args, **kwargs)
    _slots.record(optimizer, variable)
    return variable


@wrap(keras.Optimizer, "_backend_apply_gradients")
def _step(step: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    _slots.restore_waiting(optimizer)
    return step(optimizer, *args, **kwargs)


@wrap(keras.Optimizer, "save_own_variables")
def _save(save: Any, optimizer: Any, store: Any) -> None:
    if not _slots.save(optimizer, store):
        save(optimizer, store)


@wrap(keras.Optimizer, "load_own_variables")
def _load(load: Any, optimizer: Any, store: Any) -> None:
    if not _slots.load(optimizer, store):
        load(optimizer, store)


@wrap(keras.Optimizer, "_trackable_children")
def _children(find: Any, optimizer: Any, save_type: str = "checkpoint", **kwargs: Any) -> Any:
    children = find(optimizer, save_type, **kwargs)
    return (
        _slots.checkpoint_children(optimizer, children) if save_type == "checkpoint" else children
    )


@wrap(keras.Optimizer, "_lookup_dependency")
def _child(find: Any, optimizer: Any, name: str, cached_dependencies: Any = None) -> Any:
    """Keras's own lists first: a checkpoint of 0.1 has each shard and its slots there alone."""
    own = find(optimizer, name)
    return (cached_dependencies or {}).get(name) if own is None else own
