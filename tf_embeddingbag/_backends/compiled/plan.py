"""Decides which ops make an optimizer's sparse updates.

In a graph, a gradient that comes straight from a lookup need never be stored: its update can work
it out again, row by row. The tables of one lookup then share one op here too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.compiled.calls import ATTRIBUTES, Call
from tf_embeddingbag._backends.requests import Update
from tf_embeddingbag._framework.library import ops


class SparseUpdate(NamedTuple):
    update: Update

    def run(self) -> None:
        table, step, gradient = self.update
        rows, slots = (gradient.indices, gradient.values), [slot.handle for slot in step.slots]
        ops.resource_sparse_update(table.handle, slots, *rows, T=table.dtype, **step.op_arguments())


class FusedUpdate(NamedTuple):
    """Each update works out its gradient from the inputs of its source, of one gradient op."""

    updates: list[Update]
    sources: list[Call]

    def run(self) -> None:
        tables = [update.table.handle for update in self.updates]
        slots = [slot.handle for update in self.updates for slot in update.step.slots]
        arguments = {name: [call[name] for call in self.sources] for name in ATTRIBUTES}
        for name in ("indices", "row_splits", "weights", "grad"):
            arguments[name] = [getattr(call.inputs, name) for call in self.sources]
        arguments |= self.updates[0].step.op_arguments()
        # The gradient op still runs first, for any weights, but skips outputs that nobody reads.
        with tf.control_dependencies([self.sources[0].op]):
            ops.resource_embedding_bag_update(tables, slots, **arguments)


def plan(updates: Sequence[Update]) -> list[SparseUpdate | FusedUpdate]:
    """It only reads the graph: nothing is added until a result is run."""
    apart, fused = [], dict[Any, FusedUpdate]()
    for update in updates:
        if (source := _lookup_behind(update)) is None:
            apart.append(SparseUpdate(update._replace(gradient=_before_merging(update.gradient))))
            continue
        # In one step, only the decay can differ between variables. An unknown one stands alone.
        decay = tf.get_static_value(update.step.weight_decay)
        key = source.op, object() if decay is None else float(decay)
        fused.setdefault(key, FusedUpdate([], [])).updates.append(update)
        fused[key].sources.append(source)
    return [*apart, *fused.values()]


def _source(values: tf.Tensor, op_type: str) -> Call | None:
    """The op of this type that gives them, if nothing else needs them to be stored."""
    if not tf.is_symbolic_tensor(values) or values.op.type != op_type or values.consumers():
        return None
    return Call(values.op, values.value_index % Call(values.op).tables)


def _before_merging(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """An update adds up repeated rows as it goes, which spares storing their sums."""
    call = _source(gradient.values, "MergeSlices")
    if call is None or gradient.indices is not call.outputs.merged_indices:
        return gradient
    return tf.IndexedSlices(call.inputs.values, call.inputs.indices)


def _lookup_behind(update: Update) -> Call | None:
    table, _, gradient = update
    call = _source(gradient.values, "ResourceEmbeddingBagGrad")
    if call is None or call.op.graph is not tf.compat.v1.get_default_graph():
        return None
    is_whole = gradient.values is call.outputs.params_grad and gradient.indices is call.outputs.rows
    is_own = is_whole and call.inputs.params is tf.convert_to_tensor(table.handle)
    return call if is_own and call["combiner"] != b"max" and not call.clips() else None
