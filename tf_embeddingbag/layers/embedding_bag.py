"""The EmbeddingBag layer."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._backend import portable_is_requested, prefers_kernels_to_xla
from tf_embeddingbag._functions import embedding_bag
from tf_embeddingbag._inputs import AnyTensor, as_ids, as_table, as_weights
from tf_embeddingbag._many import Lookup
from tf_embeddingbag._pooling import Pooling, integer
from tf_embeddingbag._quantized import BITS, QuantizedTable, RowLayout
from tf_embeddingbag._shards import as_shards
from tf_embeddingbag.layers import _ids, _quantization, _sharding
from tf_embeddingbag.layers._lookup_layer import LookupLayer, check_rank


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class EmbeddingBag(LookupLayer):
    """A trainable table that pools each bag of ids into one vector.

    >>> layer = EmbeddingBag(input_dim=1000, output_dim=16, combiner="mean")
    >>> layer(tf.ragged.constant([[3, 14, 15], [], [92]])).shape
    TensorShape([3, 16])

    Args:
        input_dim: The number of rows. Ids are in `[0, input_dim)`.
        output_dim: The width of a row.
        embeddings_initializer: For the table.
        embeddings_regularizer: For the table. It makes the gradient dense.
        embeddings_constraint: For the table.
        mask_zero: Accepted for TensorFlow Addons' sake, and as there it changes no number. To leave
            id 0 out, pass `padding_index=0`.
        combiner: As in `embedding_bag`; so are `padding_index`, `max_norm` and `out_of_range`.

    Call arguments:
        indices: Integer ids `[batch, ..., length]`: dense, ragged, sparse, or nested lists. Ids
            that a Keras mask hides count nowhere.
        weights: A factor for each id, with the shape and form of `indices`.
        pool: If true, the result is `[batch, ..., output_dim]`. If false, each id keeps its own
            vector, with zeros for padding: `[batch, ..., length, output_dim]`.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        combiner: str = "sum",
        *,
        padding_index: int | None = None,
        max_norm: float | None = None,
        out_of_range: str = "error",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = integer("input_dim", input_dim)
        self.output_dim = integer("output_dim", output_dim)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        self.mask_zero = mask_zero
        pooling = Pooling.of(combiner, padding_index, max_norm, out_of_range)
        self.combiner: str = pooling.combiner
        self.padding_index = pooling.padding_index
        self.max_norm = pooling.max_norm
        self.out_of_range = pooling.out_of_range
        if mask_zero and self.padding_index != 0:
            warnings.warn(
                "mask_zero=True does not leave id 0 out: as in TensorFlow Addons, row 0 is pooled "
                "like any other. Pass padding_index=0 to leave it out.",
                stacklevel=2,
            )

    @property
    def supports_jit(self) -> bool:
        """False for ragged or sparse ids, for each number of which XLA would compile anew, and
        where the CUDA kernels serve the table."""
        if prefers_kernels_to_xla():
            return False
        return self._allows_jit and (not self._id_count_varies or portable_is_requested())

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._allows_jit = value

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        if layout := self._layout():
            self.embeddings = _quantization.add_packed_table(self, self.input_dim, layout)
            return
        self.embeddings = _sharding.add_table(
            self,
            (self.input_dim, self.output_dim),
            self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
            autocast=False,  # Or mixed precision would cast the whole table at every step.
        )

    def call(
        self,
        indices: Any,
        weights: Any = None,
        pool: bool = True,
        mask: Any = None,
        indices_mask: Any = None,  # Keras's name for the mask when `weights` is a tensor too.
    ) -> AnyTensor:
        lookup = self._lookup(indices, weights, pool, masks=[mask, indices_mask])
        return tf.cast(embedding_bag(**lookup._asdict()), self.compute_dtype)

    def _lookup(
        self, indices: Any, weights: Any, pool: bool = True, masks: Sequence[Any] = ()
    ) -> Lookup:
        """What a call comes down to. MultiEmbeddingBag runs many of these together."""
        ids = as_ids(indices)
        check_rank(ids.shape, pool)
        self._id_count_varies |= not isinstance(ids, tf.Tensor)
        _ids.warn_if_padded(ids, self.name, self.padding_index, self.input_dim)
        quantized = self._quantized_table()
        weights = as_weights(weights, quantized or as_shards(self.embeddings)[0])

        padding_index = self.padding_index
        for given in masks:
            if (keep := _ids.as_mask(given)) is not None:
                padding_index = _ids.FALLBACK_PADDING if padding_index is None else padding_index
                ids = _ids.apply_mask(ids, keep, padding_index)
        if not pool:
            ids = _ids.as_single_bags(ids)
            weights = None if weights is None else _ids.as_single_bags(weights)

        return Lookup(
            ids,
            quantized or self.embeddings,
            weights,
            self.combiner if pool else "sum",
            padding_index,
            self.max_norm,
            self.out_of_range,
        )

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Replaces the table with `"int8"` or `"int4"` codes, and a scale and offset for each row.

        A value moves by at most 1/510 or 1/30 of its row's range. The table no longer trains.
        """
        mode = _quantization.requested_mode(self, mode, config)
        if type_check and type(self) is not EmbeddingBag:
            raise NotImplementedError(
                f"{type(self).__name__} may read its table in ways of its own. If it does not, "
                "pass type_check=False."
            )
        layout, shards = RowLayout(BITS[mode], self.output_dim), as_shards(self.embeddings)
        packed = np.concatenate([layout.pack(np.asarray(shard)) for shard in shards])
        self.embeddings = _quantization.add_packed_table(self, self.input_dim, layout)
        self.embeddings.assign(packed)
        if self.quantization_mode is None:  # Otherwise, setting the policy is what led here.
            self.dtype_policy = f"{mode}_from_{_private_api.own_dtype_policy(self).name}"

    def quantized_call(self, *args: Any, **kwargs: Any) -> AnyTensor:
        return self.call(*args, **kwargs)

    def dequantized_embeddings(self) -> tf.Tensor:
        """The values that a quantized table stands for, as float32 `[input_dim, output_dim]`."""
        if not (self.built and (table := self._quantized_table())):
            raise ValueError(f"{self.name} has no quantized table.")
        return table.layout.unpack(tf.convert_to_tensor(table.packed))

    def _layout(self) -> RowLayout | None:
        if self.quantization_mode is None:
            return None
        mode = _quantization.supported(self, self.quantization_mode)
        return RowLayout(BITS[mode], self.output_dim)

    def _quantized_table(self) -> QuantizedTable | None:
        if layout := self._layout():
            return QuantizedTable(as_table(self.embeddings, "embeddings", (tf.int8,)), layout)
        return None

    def save_own_variables(self, store: Any) -> None:
        """A file holds the table whole, so that it loads under any number of servers."""
        if isinstance(getattr(self, "embeddings", None), list):
            store["0"] = np.concatenate(self.get_weights())
        else:
            super().save_own_variables(store)
        if self.built and (layout := self._layout()):
            _quantization.save_layout(store, layout)

    def load_own_variables(self, store: Any) -> None:
        if self.built:
            _quantization.check_saved_layout(store, self._layout(), self.name)
        if self.built and self._layout():
            self.embeddings.assign(store["0"])
        elif isinstance(getattr(self, "embeddings", None), list):
            if (table := store["0"]).shape != (shape := (self.input_dim, self.output_dim)):
                raise ValueError(
                    f"The saved table has shape {table.shape}, but {self.name} has {shape}."
                )
            sizes = [shard.shape[0] for shard in self.weights]
            self.set_weights(_sharding.split_rows(table, sizes))
        else:
            super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_dim": self.input_dim,
            "output_dim": self.output_dim,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "embeddings_regularizer": keras.regularizers.serialize(self.embeddings_regularizer),
            "embeddings_constraint": keras.constraints.serialize(self.embeddings_constraint),
            "mask_zero": self.mask_zero,
            "combiner": self.combiner,
            "padding_index": self.padding_index,
            "max_norm": self.max_norm,
            "out_of_range": self.out_of_range,
        }
