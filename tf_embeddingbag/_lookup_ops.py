"""Takes apart a lookup op that has run or been traced, for its derivatives."""

import dataclasses
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _rereading
from tf_embeddingbag._bags import Bags
from tf_embeddingbag._pooling import Pooling

# The input lists that every such op starts with, and the attributes that all of them have.
INPUTS = ("params", "indices", "row_splits", "weights", "max_norm")
ATTRIBUTES = ("combiner", "ragged", "weighted", "padded", "padding_index", "skip_out_of_range")


def attributes_of_table(op: tf.Operation, table: int, *more: str) -> dict[str, Any]:
    """One table's values of a lookup op's attributes, in which an empty list means the default."""
    defaults = {"combiner": b"sum", "padding_index": 0}
    lists = {name: op.get_attr(name) for name in (*ATTRIBUTES, *more)}
    return {name: own[table] if own else defaults.get(name, False) for name, own in lists.items()}


@dataclasses.dataclass(frozen=True)
class TableCall:
    """One table's share of an op."""

    params: tf.Tensor
    indices: tf.Tensor
    row_splits: tf.Tensor
    weights: tf.Tensor
    max_norm: tf.Tensor
    attributes: dict[str, Any]

    @classmethod
    def of(cls, op: tf.Operation, table: int, *more_attributes: str) -> "TableCall":
        params, indices, splits, weights, max_norm = op.inputs[table :: op.get_attr("N")][:5]
        attributes = attributes_of_table(op, table, *more_attributes)
        return cls(params, indices, splits, weights, max_norm, attributes)

    def arguments(self) -> dict[str, list[Any]]:
        """For an op on this table alone."""
        inputs = {name: [getattr(self, name)] for name in INPUTS}
        return inputs | {name: [self.attributes[name]] for name in ATTRIBUTES}

    def bags(self) -> Bags:
        splits = self.row_splits if self.attributes["ragged"] else None
        return Bags(self.indices, splits, self.weights if self.attributes["weighted"] else None)

    def pooling(self, dtype: tf.DType) -> Pooling:
        """For the portable path. The op has raised any error, so bad ids are skipped."""
        max_norm = None
        if _rereading.clips(self.max_norm):  # It may yet be infinite, and spoil a derivative.
            max_norm = tf.cast(tf.minimum(self.max_norm, float(dtype.max) ** 0.5), dtype)
        padding = self.attributes["padding_index"] if self.attributes["padded"] else None
        return Pooling(tf.compat.as_str(self.attributes["combiner"]), padding, max_norm, "skip")

    def shape(self) -> tf.Tensor:
        if self.params.dtype == tf.resource:
            return tf.raw_ops.VariableShape(input=self.params, out_type=tf.int64)
        return tf.shape(self.params, tf.int64)

    def gather(self, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        if self.params.dtype == tf.resource:
            return tf.raw_ops.ResourceGather(resource=self.params, indices=rows, dtype=dtype)
        return tf.gather(self.params, rows)
