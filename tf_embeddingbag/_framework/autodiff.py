"""Tapes, forward mode and `tf.vectorized_map`, as the author of an op meets them."""

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import forwardprop, forwardprop_util, record
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.ops.parallel_for import pfor

# Says how an op runs under `tf.vectorized_map`.
register_vectorization = pfor.RegisterPFor
# The names and kinds of an op type's inputs, outputs and attributes.
definition_of = op_def_registry.get


def is_recording() -> bool:
    """Whether any tape is."""
    return bool(record.could_possibly_record())


def is_recording_here() -> bool:
    """In a function, only by a tape of its own: its trace outlasts one around its first call."""
    has_own = not tf.inside_function() or hasattr(tf.compat.v1.get_default_graph(), "_has_a_tape")
    return has_own and is_recording()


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


def stacked(tensor: tf.Tensor, is_stacked: bool = True) -> Any:
    """For `tf.vectorized_map`: a result whose first axis is that of the examples."""
    return pfor.wrap(tensor, is_stacked)


def unwanted_inputs(op: tf.Operation) -> set[int]:
    """The inputs of `op` whose gradient a tape does not need. `tf.gradients` does not tell."""
    return set(getattr(op, "skip_input_indices", None) or ())


def is_filler(upstream: Any) -> bool:
    """TensorFlow makes up zeros for an output that the loss does not use."""
    op = upstream.op if tf.is_symbolic_tensor(upstream) else None
    is_plain = op is not None and op.type in ("Const", "Fill", "ZerosLike")
    return is_plain and upstream.op.name.rpartition("/")[2].startswith("zeros")
