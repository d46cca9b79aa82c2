"""The one interface to every kind of table."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.requests import Request, Step, Update
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._inputs.arguments import blaming
from tf_embeddingbag._inputs.bags import Bags, to_bags
from tf_embeddingbag._inputs.ids import as_ids, refuse_padded
from tf_embeddingbag._inputs.pooling import Pooling
from tf_embeddingbag._inputs.tensors import AnyTensor, as_weights, autocast_like

# A frozen layer is reading a table that others train.
is_read_only = Scoped(False)


class Table:
    """What lookups and optimizers need. Each call makes its own, for the scope that it is in."""

    dtype: tf.DType  # Of the rows.
    backend: Backend
    has_negative_ids = False
    params: Any = None  # As the user gave it.

    def as_ids(self, ids: Any) -> AnyTensor:
        return as_ids(ids)

    def lookup(self, indices: Any, weights: Any, **options: Any) -> "Lookup":
        """Checks the arguments of `embedding_bag`. The options are those of `Pooling.of`."""
        pooling = Pooling.of(**options)
        refuse_padded(indices, pooling.padding_index)
        bags = to_bags(
            self.as_ids(indices), as_weights(weights, self.dtype), self.backend.order_sparse
        )
        return Lookup(self, bags, pooling)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        raise NotImplementedError

    def update(self, step: Step, gradient: tf.IndexedSlices) -> None:
        raise NotImplementedError

    def merge(self, gradient: tf.IndexedSlices) -> tf.IndexedSlices:
        """Adds up repeated rows. The repeats may stay, as zeros."""
        raise NotImplementedError

    def receive(self, gradient: Any) -> tf.IndexedSlices:
        """An optimizer's first look at a gradient."""
        return gradient

    # A table that its backend can serve beside others, in one op, says how.

    def as_request(self, bags: Bags, pooling: Pooling, label: str = "") -> Request | None:
        return None

    def as_update(self, step: Step, gradient: tf.IndexedSlices) -> Update | None:
        return None


class TableOwner:
    """Stands for a table that is no tensor: as a lookup's `params`, or as a weight to train."""

    def _table(self) -> Table:
        raise NotImplementedError


class Lookup(NamedTuple):
    table: Table
    bags: Bags
    pooling: Pooling

    def run(self) -> AnyTensor:
        return self.result(self.table.pool(self.bags, self.pooling))

    def result(self, pooled: tf.Tensor) -> AnyTensor:
        return self.bags.restore(autocast_like(pooled, self.table.params))


def pool_together(lookups: dict[str, Lookup]) -> dict[str, AnyTensor]:
    """In as few ops as can be. The keys are what errors call the lookups."""
    pooled, requests = {}, collections.defaultdict(list)
    for label, (table, bags, pooling) in lookups.items():
        if request := table.as_request(bags, pooling, label):
            requests[table.backend].append(request)
        else:
            with blaming(label):
                pooled[label] = table.pool(bags, pooling)
    for backend, own in requests.items():
        pooled |= backend.pool_all(own)
    return {label: lookup.result(pooled[label]) for label, lookup in lookups.items()}


def update_together(steps: Iterable[tuple[Table, Step, tf.IndexedSlices]]) -> None:
    """Likewise, for distinct tables."""
    updates = collections.defaultdict(list)
    for table, step, gradient in steps:
        if update := table.as_update(step, gradient):
            updates[table.backend].append(update)
        else:
            table.update(step, gradient)
    for backend, own in updates.items():
        backend.update(own)
