"""The savers, optimizers and graphs of `tf.compat.v1`, for `compat`."""

import copy
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable
from tensorflow.python.ops.resource_variable_ops import ResourceVariable as ResourceVariable
from tensorflow.python.trackable.base import Trackable as Trackable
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
        super().__init__(first, specs, specs[0].name if tf.executing_eagerly() else first.op.name)
        self._storage = storage

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        return self._storage.restore(restored_tensors)


class Listable(saving.ChoosingChildren):
    """Can be in the list of a `Saver`. A subclass defines `_storages`, which are by name."""

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        storages = self._storages() if _is_building_a_saver.get() else {}
        # A Saver tells by a saveable's name that it has met it before, as a slot of another table.
        made = {} if tf.executing_eagerly() else graph_registry("tf_embeddingbag.saveables")
        for name, storage in storages.items():
            if storage not in made:
                made[storage] = Saveable(storage, name)
        return {name: made[storage] for name, storage in storages.items()}


class WrappingOptimizer(tf.compat.v1.train.Optimizer):
    """Has the name of another, and saves it."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(use_locking=False, name=optimizer.get_name())
        self._inner = self._track_trackable(optimizer, "optimizer")


def is_legacy_optimizer(optimizer: Any) -> bool:
    """An `OptimizerV2`: of `tf_keras`, which is not to be imported, or of TensorFlow's old copy."""
    return any(kind.__name__ == "OptimizerV2" for kind in type(optimizer).__mro__)


def optimizer_name(optimizer: Any) -> str:
    """Of one of TF 1, or a legacy one."""
    return str(optimizer._name)


class Rule:
    """An optimizer of TF 1 or a legacy one, apart from any methods that were set on the object."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer, self.name = optimizer, optimizer_name(optimizer)

    def make_slots(self, variables: list[tf.Variable]) -> None:
        if is_legacy_optimizer(self._optimizer):
            self._optimizer._create_all_weights(variables)
        else:
            self._optimizer._create_slots(variables)

    def slot(self, variable: Any, name: str) -> Any:
        return type(self._optimizer).get_slot(self._optimizer, variable, name)

    def slots(self, variable: Any) -> dict[str, tf.Variable]:
        found = {name: self.slot(variable, name) for name in self._optimizer.get_slot_names()}
        return {name: slot for name, slot in found.items() if slot is not None}

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        return type(self._optimizer).apply_gradients(self._optimizer, *args, **kwargs)

    def with_slots(self, lent: dict[int, dict[str, tf.Variable]]) -> "Rule":
        """A copy that makes no slots, and has these for the variables with these ids."""
        twin = copy.copy(self._optimizer)
        twin._create_slots = lambda variables: None
        twin.get_slot = lambda var, name: (
            lent[id(var)][name] if id(var) in lent else self.slot(var, name)
        )
        return Rule(twin)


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


def graph_registry(name: str) -> dict[Any, Any]:
    """A dict that lives with the outermost graph. A tuple for a key keeps it out of exports."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    holder = graph.get_collection_ref((name,))
    if not holder:
        holder.append({})
    registry: dict[Any, Any] = holder[0]
    return registry
