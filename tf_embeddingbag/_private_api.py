"""Everything that the package takes from the private parts of TensorFlow and Keras."""

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope, global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.export import export_utils
from keras.src.legacy.saving import legacy_h5_format
from keras.src.models import cloning
from keras.src.models.functional import Functional
from keras.src.utils.io_utils import print_msg
from tensorflow.core.function.polymorphism.function_cache import FunctionCache
from tensorflow.python.checkpoint.tensor_callable import Callable as LazyTensor
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.distribute.values_util import get_current_replica_id_as_int
from tensorflow.python.eager import backprop_util, context, forwardprop, forwardprop_util, record
from tensorflow.python.framework import auto_control_deps_utils
from tensorflow.python.framework.auto_control_deps_utils import register_read_only_resource_op
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.ops.parallel_for import pfor
from tensorflow.python.ops.parallel_for.pfor import RegisterPFor
from tensorflow.python.ops.resource_variable_ops import (
    ResourceVariable,
    is_resource_variable,
    variable_accessed,
)
from tensorflow.python.ops.variables import PartitionedVariable
from tensorflow.python.saved_model import save_context
from tensorflow.python.saved_model.load import Loader
from tensorflow.python.trackable.base import Trackable
from tensorflow.python.trackable.data_structures import ListWrapper
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec
from tensorflow.python.util.nest import flatten_with_tuple_paths

# Those that are passed on as they are.
__all__ = [
    "AutocastScope",
    "Functional",
    "LazyTensor",
    "Loader",
    "PartitionedVariable",
    "RegisterPFor",
    "ResourceVariable",
    "SaveSpec",
    "SaveableObject",
    "ShardedVariable",
    "Trackable",
    "backprop_util",
    "cloning",
    "export_utils",
    "flatten_with_tuple_paths",
    "get_current_replica_id_as_int",
    "get_keras_mask",
    "is_resource_variable",
    "legacy_h5_format",
    "print_msg",
    "register_read_only_resource_op",
    "set_keras_mask",
    "variable_accessed",
]

ANONYMOUS_NAME = context.anonymous_name()


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function, method or property. The new one is given the old one first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        found = inspect.getattr_static(owner, name)
        original = getattr(found, "fget", None) or getattr(found, "__func__", found)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        wrapped.autograph_info__ = None  # type: ignore[attr-defined]
        is_decorated = isinstance(found, (property, classmethod))
        setattr(owner, name, type(found)(wrapped) if is_decorated else wrapped)

    return replace


def is_recording() -> bool:
    """Whether any tape is."""
    return bool(record.could_possibly_record())


def is_watched(tensor: tf.Tensor | None) -> bool:
    return tensor is not None and bool(record.should_record_backprop([tensor]))


def has_tangent(tensor: tf.Tensor | None) -> bool:
    """Under a `tf.autodiff.ForwardAccumulator`."""
    if tensor is None or not is_recording():
        return False
    return bool(forwardprop_util.pack_tangents([tensor]).tangents)


def register_forward_mode(op_type: str, twin: str) -> None:
    """The op's tangents are those of a twin that takes the values of its variables."""

    def read(tensor: tf.Tensor) -> tf.Tensor:
        if tensor.dtype != tf.resource:
            return tensor
        (content,) = resource_variable_ops.get_eager_safe_handle_data(tensor).shape_and_type
        return tf.raw_ops.ReadVariableOp(resource=tensor, dtype=content.dtype)

    def tangents_of(attributes: Any, inputs: Any, outputs: Any, tangents: Any) -> Any:
        return forwardprop._jvp_helper(twin, attributes, list(map(read, inputs)), outputs, tangents)

    forwardprop._SPECIAL_CASES[op_type] = tangents_of


def writers(handle: tf.Tensor, after: tf.Operation) -> list[tf.Operation]:
    """The ops of a graph that may change a resource, and were added after this one."""
    later = (op for op in handle.consumers() if op._id > after._id)
    return [
        op
        for op in later
        if handle in auto_control_deps_utils.get_read_write_resource_inputs(op)[1]
    ]


def stacked(tensor: tf.Tensor, is_stacked: bool = True) -> Any:
    """For `tf.vectorized_map`: a result whose first axis is that of the examples."""
    return pfor.wrap(tensor, is_stacked)


def bare_variable(variable: keras.Variable) -> tf.Variable | None:
    """None while Keras puts off making it. `value` would then run the initializer."""
    return variable._value


def set_trainable(variable: keras.Variable, trainable: bool) -> None:
    """Keras sets only its own flag, so tapes would go on ignoring one that was made frozen."""
    variable.trainable = trainable
    if trainable and (bare := bare_variable(variable)) is not None:
        for replica in getattr(bare, "values", [bare]):
            replica._trainable = True


def with_all_replicas(variable: Any) -> Any:
    """The mirrored variable of which this is one replica's, or else the same variable."""
    for holder in (variable, getattr(variable, "_handle", None)):
        if (container := getattr(holder, "_distributed_container", None)) is not None:
            return container()
    return variable


def was_loaded(variable: Any) -> bool:
    """By `tf.saved_model.load`."""
    return type(variable) is resource_variable_ops.UninitializedVariable


def is_loading_a_model() -> bool:
    scopes = ("shared_objects/id_to_obj_map", "safe_mode_saving")
    return all(global_state.get_global_attribute(scope) is not None for scope in scopes)


def is_inferring_shapes() -> bool:
    return global_state.get_global_attribute("symbolic_scope") is not None


def is_within_keras_2() -> bool:
    utilities = sys.modules.get("tf_keras.src.engine.base_layer_utils")
    return utilities is not None and bool(utilities.call_context().in_call)


def all_layers(layer: Any) -> list[Any]:
    """The layer and all within it. An operation that is no layer has none."""
    return list(layer._flatten_layers()) if isinstance(layer, keras.Layer) else []


def is_tracing_for_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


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


def is_within(function: Any) -> bool:
    """Whether this function is on the call stack. It reads no locals, which would pin them."""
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


def awaiting_restoration(owner: Trackable, prefix: str) -> dict[str, Any]:
    """The children with this prefix that a checkpoint holds, and that do not exist yet."""
    return {
        name: at for name, at in owner._deferred_dependencies.items() if name.startswith(prefix)
    }


def restore_now(owner: Trackable, name: str, child: Trackable) -> None:
    owner._handle_deferred_dependencies(name, child)


def restore_only_by_name(optimizer: Any, prefix: str) -> None:
    """If its state awaits restoration under this prefix, its lists take none by position."""
    if not awaiting_restoration(optimizer, prefix):
        return
    getattr(optimizer._variables, "_deferred_dependencies", {}).clear()
    for name, positions in list(optimizer._deferred_dependencies.items()):
        children = [child for at in positions for child in at.object_proto.children]
        if children and all(child.local_name.isdigit() for child in children):
            del optimizer._deferred_dependencies[name]


def steps_of(model: Any) -> Iterator[tuple[Any, list[Any], list[Any]]]:
    """Each operation of a functional model with its input and output tensors, in running order."""
    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if not node.is_input:
                yield node.operation, node.input_tensors, node.outputs


def containers_of(layer: Any) -> dict[str, Any]:
    """The lists and dicts in which it has been given layers. A functional model has its graph."""
    if isinstance(layer, Functional) or getattr(layer, "_functional", None):
        return {}
    containers = {name: own for name, own in vars(layer).items() if isinstance(own, (dict, list))}
    return {name: own for name, own in containers.items() if hasattr(own, "tracker")}


def sequential_layers(model: keras.Sequential) -> list[Any]:
    """The list itself, with any `InputLayer`."""
    layers: list[Any] = model._layers
    return layers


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


def forget_new_traces() -> None:
    """Those from `tracing_anew`, which nothing can use again. No list of the caches is kept."""
    for cache in [each for each in gc.get_objects() if type(each) is FunctionCache]:
        for key in list(cache._primary):
            if isinstance(getattr(key[0].context, "variable_policy", None), _UniquePolicy):
                del cache._primary[key]
                cache._dispatch_dict.pop(key[0], None)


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
        handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=shape, shared_name=ANONYMOUS_NAME)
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
