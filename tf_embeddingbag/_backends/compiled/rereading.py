"""The gradient of the weights, and any under `max_norm`, reads the table a second time.

Eagerly, such a lookup pools a copy of its rows, which no update can change. A graph cannot know
that a gradient will follow, so there the gradient refuses rows that have changed.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.compiled.calls import Call
from tf_embeddingbag._framework import autodiff, distribute, tracing
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.checks import Check, asserting
from tf_embeddingbag._inputs.pooling import Pooling

_MESSAGE = (
    "The table was updated between a lookup and its gradient, which needs the rows as they were "
    "because it is for the weights, under max_norm or of a row_regularizer. Take all gradients "
    "before the update."
)
_BITS = {2: tf.int16, 4: tf.int32, 8: tf.int64}


def needs_a_copy(bags: Bags, pooling: Pooling) -> bool:
    if not (tf.executing_eagerly() and autodiff.is_recording()):
        return False
    return pooling.max_norm is not None or autodiff.is_watched(bags.weights)


def if_rows_are_unchanged(call: Call, of_rows: Any, of_weights: Any) -> tuple[Any, Any]:
    """Returns the two gradients, or None for either. Those that read the table check it first."""
    clips = of_rows is not None and call.clips()
    if not (clips or of_weights is not None) or not (
        checks := checks_of(call, lambda: call.again().output)
    ):
        return of_rows, of_weights
    with asserting(checks):
        of_rows = tf.identity(of_rows) if clips else of_rows
        return of_rows, None if of_weights is None else tf.identity(of_weights)


def checks_of(call: Call, again: Callable[[], tf.Tensor]) -> tuple[Check, ...]:
    """That the rows are as they were. `again` gives the call's output from the table as it is."""
    # In a TF 1 graph and on parameter servers, the order of reads and updates is the user's.
    is_eager_program = tf.compat.v1.executing_eagerly_outside_functions()
    if not (call.has_handle() and is_eager_program) or distribute.parameter_servers():
        return ()
    pooled = call.outputs.output
    if tf.is_symbolic_tensor(pooled) and pooled.graph is tf.compat.v1.get_default_graph():
        writers = tracing.writers(call.inputs.params, after=pooled.op)
        if any(op.type != "DynamicTableCount" for op in writers):
            raise RuntimeError(_MESSAGE)
        return ()
    # The lookup was in another function. The same rows give the same bits.
    now, then = (tf.bitcast(each, _BITS[each.dtype.size]) for each in (again(), pooled))
    return (Check(tf.reduce_all(tf.equal(now, then)), [_MESSAGE]),)
