"""The gradient of the norms of a batch's rows, and the gradient of that."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.compiled import rereading
from tf_embeddingbag._backends.compiled.calls import Call, gradient_of
from tf_embeddingbag._backends.uses import Penalty, remember
from tf_embeddingbag._framework import tf_variables
from tf_embeddingbag._framework.library import ops
from tf_embeddingbag._framework.slices import with_distinct_rows
from tf_embeddingbag._inputs.checks import asserting


@gradient_of("ResourceRowNorms")
def _norms(call: Call) -> dict[str, Any]:
    handle, rows = call.inputs.params, call.outputs.rows
    slopes = tf.convert_to_tensor(call.upstream.output)
    checks = rereading.checks_of(
        call, lambda: ops.resource_row_norms(handle, rows, slopes.dtype)[0]
    )
    with asserting(checks):
        values = ops.resource_row_norms_grad(handle, rows, slopes)
    shape = tf_variables.variable_shape(handle)
    if (known := tf.get_static_value(shape)) is not None:
        values.set_shape([None, known[1]])
    gradient = with_distinct_rows(values, rows, shape)
    if tf.is_symbolic_tensor(values) and not checks:
        remember(gradient, [Penalty(handle, rows, slopes, values.op)])
    return {"params": gradient}


@gradient_of("ResourceRowNormsGrad")
def _gradient(call: Call) -> dict[str, Any]:
    handle, rows, slopes = call.inputs
    upstream, weights = tf.convert_to_tensor(call.upstream.values), call.gather(rows, slopes.dtype)
    of_slopes = [tf.reduce_sum(upstream * own) for own in (tf.sign(weights), 2 * weights)]
    of_rows = with_distinct_rows(
        2 * slopes[1] * upstream, rows, tf_variables.variable_shape(handle)
    )
    return {"params": of_rows, "grad": tf.stack(of_slopes)}
