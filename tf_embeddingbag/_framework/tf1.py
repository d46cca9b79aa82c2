"""The savers, optimizers and graphs of `tf.compat.v1`, for `compat`."""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable
from tensorflow.python.ops.resource_variable_ops import ResourceVariable as ResourceVariable
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

from tf_embeddingbag._framework import patching, saving
from tf_embeddingbag._framework.saving import ANONYMOUS_NAME

# Checkpoints of objects ask for the same saveables, and would hold a table twice.
_is_building_a_saver = patching.while_running(tf.compat.v1.train.Saver, "_build")


class Saveable(SaveableObject):
    """For `tf.compat.v1.train.Saver`."""

    def __init__(self, storage: saving.SavedInParts, name: str) -> None:
        parts = storage.save()
        specs = [SaveSpec(part, "", f"{name}/{suffix}") for suffix, part in parts.items()]
        first = next(iter(parts.values()))
        # A graph is exported with the names of its saveables, and importing looks each up as an op.
        super().__init__(first, specs, name if tf.executing_eagerly() else first.op.name)
        self._storage = storage

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        return self._storage.restore(restored_tensors)


class Listable(saving.ChoosingChildren):
    """Can be in the list of a `Saver`. A subclass defines `_storages`, which are by name."""

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        storages = self._storages() if _is_building_a_saver.get() else {}
        return {name: Saveable(storage, name) for name, storage in storages.items()}


class WrappingOptimizer(tf.compat.v1.train.Optimizer):
    """Runs the rule of another on variables and slots of its own choice."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(use_locking=False, name=optimizer.get_name())
        self._inner = self._track_trackable(optimizer, "optimizer")

    def _make_slots(self, variables: list[tf.Variable]) -> None:
        self._inner._create_slots(variables)

    def _inner_with(self, get_slot: Callable[[Any, str], Any]) -> Any:
        """A copy, so that the user's optimizer is not changed."""
        stepper = copy.copy(self._inner)
        stepper._create_slots, stepper.get_slot = lambda variables: None, get_slot
        return stepper


def temporary_variable(value: tf.Tensor) -> tuple[tf.Variable, tf.Operation | None]:
    """A variable that each run of a graph makes anew, and the op that gives it its value."""
    shape = tf.TensorShape([None]).concatenate(value.shape[1:])
    with tf.device(None):
        handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=shape, shared_name=ANONYMOUS_NAME)
    variable = BaseResourceVariable(
        trainable=False,
        shape=shape,
        dtype=value.dtype,
        handle=handle,
        handle_name="temporary",
        unique_id=f"temporary_{id(handle)}",
    )
    return variable, tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def graph_registry(name: str) -> dict[str, Any]:
    """A dict that lives with the outermost graph. A tuple for a key keeps it out of exports."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    holder = graph.get_collection_ref((name,))
    if not holder:
        holder.append({})
    registry: dict[str, Any] = holder[0]
    return registry
