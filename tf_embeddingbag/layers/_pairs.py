"""The targets that a Retrieval layer is given, in any form, as pairs of a query and a target."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.choice import portable_is_requested
from tf_embeddingbag._backends.portable.lookups import checks_of
from tf_embeddingbag._framework import tracing
from tf_embeddingbag._functions import retrieval
from tf_embeddingbag._inputs.bags import bag_of_each
from tf_embeddingbag._inputs.checks import asserting, gated, same_shape
from tf_embeddingbag._inputs.tensors import as_any_tensor
from tf_embeddingbag._tables.items import Items
from tf_embeddingbag.layers import _ids


class Pairs(NamedTuple):
    targets: tf.Tensor
    query_of: tf.Tensor  # In the flattened queries.
    kept: tf.Tensor  # Whether it is neither padding nor masked.
    shown: tf.Tensor | None  # Whether it is not masked, if there is a mask.
    queries: tf.Tensor  # Their number.

    @classmethod
    def of(cls, queries: tf.Tensor, given: Any, mask: Any, items: Items) -> "Pairs":
        given = as_any_tensor(given, tf.int64)
        has_bag_axis = given.shape.rank == queries.shape.rank and given.shape.rank is not None
        if are_bags := has_bag_axis or not isinstance(given, tf.Tensor):
            bags = retrieval.as_bags(given, "targets", queries, items)
            with asserting(checks := checks_of(bags)):
                targets = tf.identity(gated(bags.ids, checks))
            query_of = bag_of_each(bags.ids, bags.row_splits)
        else:
            targets = retrieval.as_targets(given, queries, items)
            query_of = tf.range(tf.size(targets))
        kept, shown = items.are_items(targets), _ids.as_mask(mask)
        if shown is not None:
            text = "The mask of the queries must have a flag for each. Pooling should end a mask."
            with asserting(checks := same_shape(shown, queries[..., 0], text)):
                shown = tf.gather(tf.reshape(gated(shown, checks), [-1]), query_of)
            kept &= shown
        # Each pair costs a scan, and only XLA needs their number to be fixed.
        if are_bags and not (tracing.is_tracing_for_xla() or portable_is_requested()):
            targets, query_of, kept = (tf.boolean_mask(x, kept) for x in (targets, query_of, kept))
            shown = None
        return cls(targets, query_of, kept, shown, tf.shape(retrieval.as_matrix(queries))[0])

    def sums(self, values: tf.Tensor) -> tf.Tensor:
        """From a value for each pair to one for each query."""
        return tf.math.unsorted_segment_sum(values, self.query_of, self.queries)

    def means(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Likewise, and whether the query has a target. Values that are not kept must be 0."""
        counts = self.sums(tf.cast(self.kept, values.dtype))
        return self.sums(values) / tf.maximum(counts, 1), counts > 0
