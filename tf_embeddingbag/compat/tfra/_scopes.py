"""`get_variable`, which finds variables by their names in a variable scope."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import tf1
from tf_embeddingbag.compat.tfra._variable import Variable


def get_variable(
    name: str,
    key_dtype: Any = tf.int64,
    value_dtype: Any = tf.float32,
    dim: int = 1,
    devices: Sequence[str] | str | None = None,
    partitioner: Any = None,
    shared_name: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Variable:
    """Makes the `Variable` of this name in the current variable scope, or reuses it.

    The other arguments are those of `Variable`, in their order.
    """
    scope = tf.compat.v1.get_variable_scope()
    name = f"{scope.name}/{name}" if scope.name else name
    known = tf1.graph_registry("tf_embeddingbag.compat.tfra")
    if name not in known:
        first = (key_dtype, value_dtype, dim, devices, partitioner, shared_name)
        known[name] = Variable(*first, name, *args, **kwargs)
    elif not scope.reuse:
        raise ValueError(
            f"Variable {name} already exists, disallowed. Did you mean to set reuse=True or "
            "reuse=tf.compat.v1.AUTO_REUSE in the variable scope?"
        )
    variable: Variable = known[name]
    return variable
