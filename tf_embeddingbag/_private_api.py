"""Everything that the package takes from the private parts of TensorFlow and Keras."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope, global_state
from tensorflow.python.checkpoint.tensor_callable import Callable as LazyTensor
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.distribute.values_util import get_current_replica_id_as_int
from tensorflow.python.eager import context
from tensorflow.python.framework.auto_control_deps_utils import register_read_only_resource_op
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.ops.resource_variable_ops import (
    ResourceVariable,
    is_resource_variable,
    variable_accessed,
)
from tensorflow.python.ops.variables import PartitionedVariable
from tensorflow.python.saved_model import save_context
from tensorflow.python.trackable.base import Trackable
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

# Those that are passed on as they are.
__all__ = [
    "AutocastScope",
    "LazyTensor",
    "PartitionedVariable",
    "ResourceVariable",
    "SaveSpec",
    "SaveableObject",
    "ShardedVariable",
    "Trackable",
    "get_current_replica_id_as_int",
    "is_resource_variable",
    "register_read_only_resource_op",
    "variable_accessed",
]


def is_tracing_for_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def is_saving_legacy_h5() -> bool:
    return bool(global_state.get_global_attribute("use_legacy_config", False))


def hide_from_autograph(module: Any) -> None:
    """AutoGraph would rewrite all that a user's `tf.function` calls, and warn where it cannot."""
    for public in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(public):
            hide_from_autograph(public)
        methods = (m for kind in getattr(public, "__mro__", ()) for m in vars(kind).values())
        for function in filter(inspect.isfunction, (public, *methods)):
            if function.__module__.startswith(__package__):
                function.autograph_info__ = None  # type: ignore[attr-defined]


def variable_shape(handle: tf.Tensor) -> tf.Tensor:
    """int32 wherever it fits: the gradient of `tf.cond` accepts no other `dense_shape`."""
    contents = resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type
    is_huge = any(dim.size > tf.int32.max for content in contents for dim in content.shape.dim)
    return resource_variable_ops.variable_shape(handle, tf.int64 if is_huge else tf.int32)


def unwanted_inputs(op: tf.Operation) -> set[int]:
    """The inputs of `op` whose gradient a tape does not need. `tf.gradients` does not tell."""
    return set(getattr(op, "skip_input_indices", None) or ())


def accept_python_inputs(layer: Any) -> None:
    """Lets nested lists reach `call` whole. Keras would refuse them, or convert each number."""
    layer._allow_non_tensor_positional_args = True
    layer._convert_input_args = False


def calling_instance(kind: type | tuple[type, ...]) -> Any:
    """The nearest object of this kind that has a method on the call stack, or None."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def is_within(function: Any) -> bool:
    """Whether this function is on the call stack."""
    frame, code = inspect.currentframe(), inspect.unwrap(function).__code__
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


@contextlib.contextmanager
def replacing_weights(layer: Any, old: list[Any]) -> Iterator[None]:
    """Forgets these weights, and in its scope lets even a built layer take new ones."""
    for variable in old:
        layer._untrack_variable(variable)
    layer._tracker.unlock()
    try:
        yield
    finally:
        if layer.built:
            layer._tracker.lock()


def mark_quantized(layer: Any) -> None:
    layer._is_quantized = True


def own_dtype_policy(layer: Any) -> Any:
    """The layer's entry, where its `dtype_policy` is a map. Keras 3.12 has no property for it."""
    policy = layer._dtype_policy
    is_map = isinstance(policy, keras.dtype_policies.DTypePolicyMap)
    return policy[layer.path] if is_map and layer.path else policy


def variables_trained_by(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)


def count_steps_in_place(optimizer: Any) -> None:
    """Keras reads, adds and assigns: three ops, between which another worker's step can be lost."""
    counter = optimizer._iterations
    if isinstance(counter.value, tf.Variable):
        counter.assign_add = functools.partial(counter.value.assign_add, read_value=False)


def learning_rate_setting(optimizer: Any) -> Any:
    """The variable, schedule or function itself, and not its current value."""
    return optimizer._learning_rate


def copy_weight_decay_exclusions(source: Any, target: Any) -> None:
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


class _UniquePolicy:
    """Acts as the default variable policy, but equals no other."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tf.saved_model.experimental.VariablePolicy.NONE, name)


@contextlib.contextmanager
def tracing_anew() -> Iterator[None]:
    """A `tf.function` called here uses no earlier trace, and no later call uses the one it makes.

    The policy of the current save is part of the key under which traces are kept.
    """
    options, state = tf.saved_model.SaveOptions(), save_context._save_context
    options.experimental_variable_policy = _UniquePolicy()
    before = state._in_save_context, state._options
    state.enter_save_context(options)
    try:
        yield
    finally:
        state._in_save_context, state._options = before


def resources_captured_by(function: Any) -> list[Any]:
    """The objects behind the tables and asset paths that a concrete function uses."""
    owners = (getattr(tensor, "_parent_trackable", None) for tensor in function.captured_inputs)
    return [owner() for owner in owners if owner is not None]


def server_count(strategy: tf.distribute.ParameterServerStrategy) -> int:
    return int(strategy.extended._num_ps)


def create_slots(optimizer: Any, variables: list[tf.Variable]) -> None:
    """For an optimizer of `tf.compat.v1.train`, like the next function."""
    optimizer._create_slots(variables)


def without_slot_creation(optimizer: Any) -> Any:
    optimizer._create_slots = lambda variables: None
    return optimizer


def temporary_variable(value: tf.Tensor) -> tuple[tf.Variable, tf.Operation | None]:
    """A variable that each run of a graph makes anew, and the op that gives it its value."""
    shape = tf.TensorShape([None]).concatenate(value.shape[1:])
    with tf.device(None):
        handle = tf.raw_ops.VarHandleOp(
            dtype=value.dtype, shape=shape, shared_name=context.anonymous_name()
        )
    variable = resource_variable_ops.BaseResourceVariable(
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
