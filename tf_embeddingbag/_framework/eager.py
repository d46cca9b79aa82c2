"""Runs an op without the checks and conversions of its generated wrapper. Types go by number."""

from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.ops.resource_variable_ops import ResourceVariable


def is_unobserved() -> bool:
    """Whether ops run at once, and no tape or debugger wants to know."""
    if (state := context.context_safe()) is None or not pywrap_tfe.TFE_Py_TapeSetIsEmpty():
        return False
    local = state._thread_local_data
    return bool(local.is_eager and not local.op_callbacks)


def open_matrix(value: Any) -> tuple[tf.Tensor, int] | None:
    """An eager tensor or a bare variable's handle, and the type of its elements."""
    if type(value) is EagerTensor and value._rank() == 2:
        return value, value._datatype_enum()
    if type(value) is not ResourceVariable or len(value._shape._dims or ()) != 2:
        return None
    if value._trainable:  # `tf.recompute_grad` finds its variables this way, with no tape.
        pywrap_tfe.TFE_Py_VariableWatcherVariableAccessed(value)
    return value._handle, value._dtype._type_enum


def types_of(values: list[Any]) -> tuple[int, ...] | None:
    """None unless all are eager tensors."""
    types = []
    for value in values:
        if type(value) is not EagerTensor:
            return None
        types.append(value._datatype_enum())
    return tuple(types)


def try_to_run(op_type: str, inputs: list[tf.Tensor], attributes: tuple[Any, ...]) -> Any:
    """Its one output, or None if it fails. `attributes` has names and values in turn."""
    state = context.context_safe()
    try:
        device = state._thread_local_data.device_name
        return pywrap_tfe.TFE_Py_Execute(state._handle, device, op_type, inputs, attributes, 1)[0]
    except (core._NotOkStatusException, tf.errors.OpError):
        return None
