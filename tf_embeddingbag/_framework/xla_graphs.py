"""What a graph that XLA will compile needs, if it is to hold calls that can fail."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import auto_control_deps_utils
from tensorflow.python.ops import resource_variable_ops

# Ops whose results can have as many elements as the data decides, by how their types start.
_SIZED_BY_DATA = (
    *("Where", "Unique", "Dynamic", "ListDiff", "Segment", "Sparse", "Ragged", "NonMax"),
    *("Xla", "Placeholder", "TensorList", "Optional", "If", "Case", "While"),
    *("Stateless", "Stateful", "Partitioned"),
)
# In the types of the ops that write only part of a variable.
_BY_ROW = ("Scatter", "Sparse", "Slice")
_MAX_RANK = 8


def open_graphs() -> Iterator[tf.Graph]:
    """The default one, and those around it."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None:
        yield graph
        graph = getattr(graph, "outer_graph", None)


def _is_outermost(graph: tf.Graph) -> bool:
    """Whether this is the function with `jit_compile=True`, and no branch or callee of it.

    TensorFlow opens XLA's context within that function, or else around its call and nothing more.
    """
    if not graph.building_function:
        return False
    own, outer = (each._get_control_flow_context() for each in (graph, graph.outer_graph))
    if own is not None or outer is None:
        return own is not None and own.IsXLAContext()
    earlier = (op for op in graph.outer_graph.get_operations() if op.type != "Const")
    return outer.IsXLAContext() and all(op._control_flow_context is not outer for op in earlier)


def have_fixed_shapes(*tensors: tf.Tensor | None) -> bool:
    """XLA pads what `tf.boolean_mask` and its like give, and cannot pass that to a call.

    In doubt, this says no.
    """
    given = [tensor for tensor in tensors if tensor is not None]
    waiting, seen = [(tensor, "shape") for tensor in given], set()
    while waiting:
        tensor, aspect = waiting.pop()
        if (tensor.ref(), aspect) in seen or not tf.is_symbolic_tensor(tensor):
            continue
        seen.add((tensor.ref(), aspect))
        if (needs := _needs(tensor, aspect)) is None:
            return False
        waiting += needs
    return all(tensor.shape.rank is not None for tensor in given)


def _needs(tensor: tf.Tensor, aspect: str) -> list[tuple[tf.Tensor, str]] | None:
    """What must be fixed for the tensor's "shape" or "value" to be. None if it never is."""
    op = tensor.op
    if op.type == "Const" or (aspect == "shape" and tensor.shape.is_fully_defined()):
        return []
    if op.type == "XlaCallModule" and aspect == "shape":
        return []
    if op.type in ("Shape", "Size", "Rank"):
        return [(op.inputs[0], "shape")]
    if op.type == "Placeholder" and aspect == "shape":
        outer = [each for each, inner in op.graph.captures if inner is tensor]
        return [(each, aspect) for each in outer] if outer or _is_outermost(op.graph) else None
    if op.type.startswith(_SIZED_BY_DATA):
        return None
    if op.type == "SelectV2" and aspect == "shape":
        return [(each, aspect) for each in op.inputs]
    return [
        (each, "value" if aspect == "value" or _may_be_sizes(each) else aspect)
        for each in op.inputs
    ]


def _may_be_sizes(tensor: tf.Tensor) -> bool:
    """Whether an op could take it for a shape, or for the bounds of a slice."""
    return bool(tensor.dtype.is_integer and 0 < (tensor.shape.num_elements() or 0) <= _MAX_RANK)


# Takes the variables' old and new values, and what else to wait for. Returns the old, overwritten.
Commit = Callable[[list[tf.Tensor], list[tf.Tensor], list[tf.Tensor]], list[tf.Tensor]]


def write_variables_last(commit: Commit) -> None:
    """Has the function that is being traced change its variables only once nothing can fail.

    Otherwise XLA uses their memory for other values meanwhile, and a failure would leave those
    there. One that is changed row by row holds its own rows throughout, and is left to that.
    """
    for graph in [each for each in open_graphs() if _is_outermost(each)][-1:]:
        graph._commit = commit  # Only the end of the trace knows the writes.


def mark_as_changed_by_row(variable: tf.Variable) -> None:
    """For the graphs around this one too, which see only that a branch or a loop writes it."""
    for graph in (each for each in open_graphs() if each.building_function):
        graph._changed_by_row = {*getattr(graph, "_changed_by_row", ()), id(variable.handle)}


def finish(graph: tf.Graph) -> None:
    """At the end of every trace. Does what `write_variables_last` has asked for."""
    if (commit := getattr(graph, "_commit", None)) is None:
        return
    graph._commit = None
    inputs = {each.ref(): each for each in (*graph.inputs, *graph.internal_captures)}
    by_row: set[int] = getattr(graph, "_changed_by_row", set())
    by_row |= {id(inner) for outer, inner in graph.captures if id(outer) in by_row}
    handles, old, new = [], [], []
    after = [each for each in graph.outputs if each.dtype.is_numeric and have_fixed_shapes(each)]
    for handle in inputs.values():
        if not (writers := _writers(handle)):
            continue
        users = handle.consumers()
        with tf.control_dependencies(users):
            last = _read(handle)
        if id(handle) in by_row or any(word in op.type for op in writers for word in _BY_ROW):
            after.append(last)
            continue
        handles.append(handle)
        new.append(last)
        old.append(_read(handle))
        for op in users:
            op._add_control_input(old[-1].op)
    for handle, value in zip(handles, commit(old, new, after) if handles else [], strict=True):
        graph.control_outputs.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value))


def _contents(handle: tf.Tensor) -> Any:
    return resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type


def _read(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=_contents(handle)[0].dtype)


def _writers(tensor: tf.Tensor) -> list[tf.Operation]:
    """The ops that may change it, if it is a variable of known shape."""
    contents = _contents(tensor) if tensor.dtype == tf.resource else []
    if len(contents) != 1 or not tf.TensorShape(contents[0].shape).is_fully_defined():
        return []
    accesses = auto_control_deps_utils.get_read_write_resource_inputs
    return [op for op in tensor.consumers() if tensor in accesses(op)[1]]


def _pass_on(_: tf.Operation, gradient: Any) -> list[Any]:
    return [gradient, None]


def stand_in(variable: tf.Variable) -> tf.Tensor:
    """Has no rows, and hands any sparse gradient on to the variable.

    A custom gradient keeps its inputs for the backward pass, and would so copy a whole table.
    """
    resource_variable_ops.variable_accessed(variable)
    inputs = [tf.convert_to_tensor(variable.handle), tf.zeros([0], tf.int32)]
    # Not by a registered name, which `tf.saved_model.save` would take for a custom gradient's.
    graph, override = tf.compat.v1.get_default_graph(), {"ResourceGather": _pass_on}
    with record.stop_recording(), graph._override_gradient_function(override):
        nothing = tf.raw_ops.ResourceGather(
            resource=inputs[0], indices=inputs[1], dtype=variable.dtype
        )
    record.record_operation(
        "ResourceGather", [nothing], inputs, lambda own: _pass_on(nothing.op, own)
    )
    return nothing
