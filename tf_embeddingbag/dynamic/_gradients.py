"""The gradients of lookups in dynamic tables. They go to the anchor, with keys for indices."""

import contextlib
from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.compiled import rereading
from tf_embeddingbag._backends.compiled.calls import Call, gradient_of
from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._framework import distribute
from tf_embeddingbag._framework.library import ops

for _op in ("Size", "Export", "Edit", "KeysAt"):
    tf.no_gradient(f"DynamicTable{_op}")


def _anchor_gradient(
    handle: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, occurrences: tf.Tensor | None
) -> tf.IndexedSlices:
    """With `occurrences`, also counts them, before any update can see the gradient."""
    scope = contextlib.nullcontext()
    if occurrences is not None and (seen := distribute.from_all_workers([keys, occurrences])):
        scope = tf.control_dependencies([ops.dynamic_table_count(handle, *seen)])
    with scope:
        dim = tf.shape(values)[1] if values.shape[1] is None else values.shape[1]
        return tf.IndexedSlices(values, tf.identity(keys), tf.convert_to_tensor([0, dim]))


@gradient_of("DynamicTableLookup")
def _rows(call: Call) -> dict[str, Any]:
    handle, keys, anchor, occurrences = call.inputs
    keys = tf.reshape(keys, [-1])
    values = tf.reshape(tf.convert_to_tensor(call.upstream.values), [-1, anchor.shape[1]])
    if not call.op.get_attr("counts_occurrences"):
        occurrences = None
    elif occurrences.shape == [0]:
        occurrences = tf.ones_like(keys)
    return {"anchor": _anchor_gradient(handle, keys, values, occurrences)}


@gradient_of("DynamicEmbeddingBag")
def _bags(call: Call) -> dict[str, Any]:
    """The gradient of an `EmbeddingBag` on a matrix of the distinct rows."""
    if call.is_unused():
        return {}
    handle, indices, row_splits, weights, max_norm, anchor = call.inputs
    wants_table, wants_weights = call.wants("anchor"), call["weighted"] and call.wants("weights")
    keys = Partition.of_keys(1).split(tf.cast(indices, tf.int64), call.padding())
    # A second derivative finds the winners of "max" anew.
    if wants_weights or call.clips() or call["combiner"] == b"max":
        rows = reader = ops.dynamic_table_lookup(handle, keys.distinct, anchor, []).values
    else:  # Only their number matters.
        rows = tf.zeros([tf.size(keys.distinct), anchor.shape[1]], anchor.dtype)
        reader = call.outputs.output
    result = ops.embedding_bag_grad(
        *([rows], [keys.numbers], [row_splits], [weights], [max_norm]),
        grad=[tf.convert_to_tensor(call.upstream.output)],
        argmax=[call.outputs.argmax],
        **{name: [call[name]] for name in ("combiner", "ragged", "weighted")},
        padded=[True],
        padding_index=[-1],
        wants_params_grad=[wants_table],
        wants_weights_grad=[wants_weights],
    )
    of_rows, of_weights = rereading.if_rows_are_unchanged(
        call,
        result.params_grad[0] if wants_table else None,
        result.weights_grad[0] if wants_weights else None,
    )
    if wants_table:
        occurrences = keys.occurrences if call["counts_occurrences"] else None
        of_rows = _anchor_gradient(handle, keys.distinct, of_rows, occurrences)
        if occurrences is None:  # Counting has grouped the keys already.
            of_rows = call.noted(of_rows, reader)
    return {"anchor": of_rows, "weights": of_weights}
