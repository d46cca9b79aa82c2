"""The DynamicEmbedding layer."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._inputs.ids import without_stand_ins
from tf_embeddingbag._inputs.tensors import AnyTensor, as_any_tensor, as_weights, map_values
from tf_embeddingbag._tables.items import Items
from tf_embeddingbag._tables.table import Lookup
from tf_embeddingbag.dynamic._cold_start import Skipping
from tf_embeddingbag.dynamic._keyed import keyed_pooling
from tf_embeddingbag.dynamic._keys import check_key_dtype
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import _ids
from tf_embeddingbag.layers._lookup_layer import LookupLayer, check_rank

_TABLE_OPTIONS = set(inspect.signature(DynamicTable).parameters) - {"dtype", "name", "trainable"}


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class DynamicEmbedding(LookupLayer):
    """Embeds arbitrary keys, without a vocabulary. Train it with `tf_embeddingbag.optimizers`.

    >>> layer = DynamicEmbedding(16, "mean", max_size=1_000_000)
    >>> layer(tf.ragged.constant([[2**60, -5], [], [7]])).shape
    TensorShape([3, 16])

    Args:
        output_dim: The width of a row. It can be left out if there is a `table`.
        combiner: As in `embedding_bag`, or None to give each key its own vector.
        table: A `DynamicTable` to use, which other layers may share.
        padding_index: A key, integer or string, that counts nowhere and is never stored.
        max_norm: As in `embedding_bag`.
        mask_zero: Whether key 0 is the `padding_index`.
        row_regularizer: For the distinct rows that a training batch reads.
        send_mask: Whether a sequence of vectors carries a Keras mask that hides its padding.
        **kwargs: Keras's for a layer, and without a `table` those of `DynamicTable`. Its
            `initializer` may also be spelled `embeddings_initializer`.

    Call arguments:
        indices: Keys: dense, ragged, sparse, or nested lists. Those that a Keras mask hides count
            nowhere.
        weights: A factor for each key, with the shape and form of `indices`.
        pool: Whether to pool the last axis. By default, if there is a combiner.
    """

    def __init__(
        self,
        output_dim: int | None = None,
        combiner: str | None = None,
        *,
        table: DynamicTable | None = None,
        padding_index: int | str | None = None,
        max_norm: float | None = None,
        mask_zero: bool = False,
        row_regularizer: Any = None,
        send_mask: bool = True,
        **kwargs: Any,
    ) -> None:
        for name in ("embeddings_regularizer", "embeddings_constraint"):
            if kwargs.pop(name, None) is not None:
                raise ValueError(
                    f"{name} would need every row at every step, so a dynamic table has none. The "
                    "layer's row_regularizer and max_norm, and the optimizer's weight_decay, work "
                    "on the rows in use."
                )
        if "embeddings_initializer" in kwargs:
            kwargs["initializer"] = kwargs.pop("embeddings_initializer")
        options = {name: kwargs.pop(name) for name in sorted(_TABLE_OPTIONS & set(kwargs))}
        if mask_zero and padding_index not in (None, 0):
            raise ValueError(f"Pass mask_zero=True or padding_index={padding_index!r}, not both.")
        padding_index = 0 if mask_zero else padding_index
        super().__init__(send_mask, row_regularizer, **kwargs)
        self.supports_jit = False
        pooling = keyed_pooling(
            padding_index, combiner="sum" if combiner is None else combiner, max_norm=max_norm
        )
        self.combiner = None if combiner is None else pooling.combiner
        self.padding_index = (
            padding_index if pooling.padding_index is None else pooling.padding_index
        )
        self.max_norm = pooling.max_norm
        self.table = self._own_or_given_table(output_dim, table, options)
        self.table._add_user(self)
        self.output_dim = self.table.dim

    def _used_tables(self) -> list[DynamicTable]:
        return [self.table]

    def _own_or_given_table(
        self, dim: Any, table: DynamicTable | None, options: dict[str, Any]
    ) -> DynamicTable:
        if table is None:
            return DynamicTable(
                dim, name=f"{self.name}_table", dtype=self.variable_dtype, **options
            )
        if not isinstance(table, DynamicTable):
            raise TypeError(f"table must be a DynamicTable, not {table!r}.")
        if options:
            raise ValueError(f"With a table, pass {', '.join(options)} to it and not to the layer.")
        if dim not in (None, table.dim):
            raise ValueError(f"output_dim is {dim}, but the table's dim is {table.dim}.")
        return table

    def _pools(self, pool: bool | None) -> bool:
        if pool and self.combiner is None:
            raise ValueError("To pool, the layer needs a combiner.")
        return self.combiner is not None if pool is None else pool

    def _check_dtype(self, dtype: tf.DType) -> None:
        check_key_dtype(dtype, tf.as_dtype(self.table.key_dtype))

    def build(self, input_shape: Any = None) -> None:
        """The table exists from the start, so that it can be filled before the first call."""

    def call(
        self,
        indices: Any,
        weights: Any = None,
        pool: bool | None = None,
        mask: Any = None,
        indices_mask: Any = None,  # Keras's name for the mask when `weights` is a tensor too.
    ) -> AnyTensor:
        lookup = self._lookup(indices, weights, pool, masks=[mask, indices_mask])
        return tf.cast(lookup.run(), self.compute_dtype)

    def _lookup(
        self, indices: Any, weights: Any, pool: bool | None = None, masks: Sequence[Any] = ()
    ) -> Lookup:
        keys = without_stand_ins(as_any_tensor(indices, tf.int64))
        check_rank(keys.shape, pool := self._pools(pool))
        with self._reading(self.table):
            table = self.table._table()
        weights = as_weights(weights, table.dtype)
        keep = _ids.entries_that_count(keys, [], masks)
        if not pool:
            keys, weights, keep = map(_ids.as_single_bags, (keys, weights, keep))
        options = self._options(pool, self.padding_index)
        return self._noted(table.lookup(keys, weights, keep, **options))

    def _has_unseen_to_skip(self) -> bool:
        return self.table.storage.options.unseen == "skip"

    def _entries_that_count(self, ids: Any, given: Any) -> Any:
        kept = super()._entries_that_count(ids, given)
        with self._reading(self.table):
            table = self.table._table()
        if not isinstance(table, Skipping):
            return kept
        held = map_values(lambda keys: tf.cast(table.uncounted().gather(keys)[1], tf.int64), ids)
        return held if kept is None else map_values(tf.multiply, held, kept)

    def _items(self) -> Items:
        with self._reading(self.table):
            table = self.table._table()
        with tf.init_scope():  # A string stands for its fingerprint.
            keys = [int(table.as_ids(p)) if isinstance(p, str) else p for p in self._paddings()]
        return Items(table, tuple(keys), self.max_norm)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_dim": self.output_dim,
            "combiner": self.combiner,
            "table": self.table._as_shared_config(),
            "padding_index": self.padding_index,
            "max_norm": self.max_norm,
        }

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> Any:
        if isinstance(config.get("table"), dict):
            config["table"] = keras.saving.deserialize_keras_object(config["table"])
        return super()._from_own_config(config)
