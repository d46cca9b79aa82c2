"""One interface to every kind of table, and the kind that is a plain matrix or its shards."""

from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag import _marks, _native, _shards
from tf_embeddingbag._backend import Backend, backend_for
from tf_embeddingbag._bags import Bags, to_bags
from tf_embeddingbag._inputs import (
    AnyTensor,
    Table,
    as_ids,
    as_weights,
    autocast_like,
    refuse_padded,
)
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag._scoped import Scoped

# A frozen layer is reading a table that others train.
is_read_only = Scoped(False)


class RowSource:
    """What a lookup needs of a table. Each call makes its own, for the scope that it is in."""

    dtype: tf.DType  # Of the rows.
    backend: Backend
    has_negative_ids = False

    def as_ids(self, ids: Any) -> AnyTensor:
        return as_ids(ids)

    def prepare(self, indices: Any, weights: Any, *options: Any) -> tuple[Bags, Pooling]:
        """Checks the arguments of `embedding_bag`. The options are those of `Pooling.of`."""
        pooling = Pooling.of(*options)
        refuse_padded(indices, pooling.padding_index)
        return to_bags(self.as_ids(indices), as_weights(weights, self), self.backend), pooling

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        raise NotImplementedError

    def op_key(self) -> Hashable | None:
        """Equal for the tables that can share an op, and None for one that needs its own."""
        return None

    @classmethod
    def pool_all(
        cls, sources: Sequence[Any], requests: Sequence[_native.Request]
    ) -> list[tf.Tensor]:
        """In one op, for sources with one `op_key`."""
        raise NotImplementedError


class RowOwner:
    """The base of `params` that are not made of tensors of rows, and bring their own source."""

    def _row_source(self) -> RowSource:
        raise NotImplementedError


class FixedRows(RowSource):
    """A tensor or a variable, whole or in shards."""

    def __init__(self, params: Any, shards: list[Table]) -> None:
        for shard in shards:
            if isinstance(shard, tf.Variable):
                _marks.mark(shard)
        if is_read_only.get():
            shards = [tf.stop_gradient(shard) for shard in shards]
        self._params, self._shards = params, shards
        self.dtype = shards[0].dtype
        self.backend = backend_for(shards[0])

    def prepare(self, indices: Any, weights: Any, *options: Any) -> tuple[Bags, Pooling]:
        if (shape := self._shards[0].shape).rank not in (2, None):
            raise ValueError(f"params must be [rows, width], but has shape {shape}.")
        return super().prepare(indices, weights, *options)

    def pool(self, bags: Bags, pooling: Pooling) -> tf.Tensor:
        if len(self._shards) == 1:
            pooled = self.backend.pool(self._shards[0], bags, pooling)
        else:
            pooled = _shards.pool(self._shards, bags, pooling)
        return autocast_like(pooled, self._params)

    def op_key(self) -> Hashable | None:
        is_whole = len(self._shards) == 1
        return _native.op_key(self._shards[0]) if is_whole and self.backend is _native else None

    @classmethod
    def pool_all(
        cls, sources: Sequence["FixedRows"], requests: Sequence[_native.Request]
    ) -> list[tf.Tensor]:
        outputs = _native.pool_all([source._shards[0] for source in sources], requests)
        pairs = zip(outputs, sources, strict=True)
        return [autocast_like(pooled, source._params) for pooled, source in pairs]


def source_of(params: Any) -> RowSource:
    if isinstance(params, RowOwner):
        return params._row_source()
    if isinstance(params, RowSource):
        return params
    return FixedRows(params, _shards.as_shards(params))
