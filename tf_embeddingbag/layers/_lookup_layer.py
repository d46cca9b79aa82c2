"""What the layers that look up ids have in common."""

from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._inputs.ids import check_id_dtype
from tf_embeddingbag._inputs.tensors import as_any_tensor
from tf_embeddingbag._tables.items import ItemsOwner
from tf_embeddingbag._tables.sharing import SharingLayer
from tf_embeddingbag._tables.table import Lookup
from tf_embeddingbag.layers import _ids, _row_regularizer

# Of a layer's config, and of its weights in Keras's files. Version 1 says none. In it, `mask_zero`
# left nothing out and no mask was sent.
VERSION = 2


class LookupLayer(SharingLayer, keras_layers.WithLateLosses, ItemsOwner):
    """Takes ids in any form, and gives a vector of `output_dim` for each bag or each id."""

    output_dim: int
    combiner: str | None
    padding_index: Any
    max_norm: float | None

    def __init__(self, send_mask: bool = True, row_regularizer: Any = None, **kwargs: Any) -> None:
        kwargs.pop("config_version", None)
        # Autocasting would round the weights of ids to 16 bits, in which 70000 is infinite.
        super().__init__(**{**kwargs, "autocast": False})
        keras_layers.accept_python_inputs(self)
        self.supports_masking = True
        self.send_mask = send_mask
        self.row_regularizer = keras.regularizers.get(row_regularizer)
        self._reads = _row_regularizer.Reads()
        self._id_count_varies = False
        self._version = VERSION
        # A subclassed model makes its layers anew, so only their weights tell their version.
        self._awaits_its_weights = keras_layers.is_loading_a_model()

    def _paddings(self) -> list[int | str]:
        return [] if self.padding_index is None else [self.padding_index]

    def _skipped_from(self) -> int | None:
        """The number of rows, if the ids outside them are left out."""
        return None

    def _has_unseen_to_skip(self) -> bool:
        return False

    def _entries_that_count(self, ids: Any, given: Any) -> Any:
        return _ids.entries_that_count(ids, self._paddings(), [given], self._skipped_from())

    def _noted(self, lookup: Lookup) -> Lookup:
        """Each lookup goes through here, for the row regularizer."""
        return self._reads.note(lookup) if self._is_penalized() else lookup

    def _is_penalized(self) -> bool:
        return self.row_regularizer is not None and bool(self.trainable_weights)

    def _late_losses(self) -> list[tf.Tensor]:
        lookups = self._reads.take(self.trainable_weights[0]) if self._is_penalized() else []
        return [_row_regularizer.penalty(self.row_regularizer, lookups)] if lookups else []

    def _forget_calls(self) -> None:
        if self.row_regularizer is not None:
            self._reads.begin_call()

    def _pools(self, pool: bool | None) -> bool:
        """Given the argument of `call`, or None if there was none."""
        return True if pool is None else pool

    def _options(self, pool: bool, padding_index: Any) -> dict[str, Any]:
        combiner = self.combiner if pool else "sum"
        return {"combiner": combiner, "padding_index": padding_index, "max_norm": self.max_norm}

    def _check_dtype(self, dtype: tf.DType) -> None:
        check_id_dtype(dtype)

    def compute_output_shape(
        self, input_shape: Any, pool: bool | None = None
    ) -> tuple[int | None, ...]:
        return (*(input_shape[:-1] if self._pools(pool) else input_shape), self.output_dim)

    def compute_output_spec(
        self, indices: Any, weights: Any = None, pool: bool | None = None, **masks: Any
    ) -> keras.KerasTensor:
        """Written out, because Keras would trace `call` on a dense stand-in for ragged ids."""
        if not isinstance(indices, keras.KerasTensor):
            indices = as_any_tensor(indices, tf.int64)
        self._check_dtype(tf.as_dtype(indices.dtype))
        check_rank(tf.TensorShape(indices.shape), self._pools(pool))
        is_ragged = getattr(indices, "ragged", False)
        self._id_count_varies |= is_ragged or getattr(indices, "sparse", False)
        shape = self.compute_output_shape(tuple(indices.shape), pool)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=is_ragged and None in shape[1:])

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """For a call without `pool`."""
        return self._mask_for(inputs, previous_mask, self._pools(None))

    def _mask_of_result(self, inputs: Any, outputs: Any, previous_mask: Any) -> Any:
        """The result tells whether this call has pooled."""
        is_one = tf.is_tensor(outputs) or isinstance(outputs, keras.KerasTensor)
        if not is_one or type(self).compute_mask is not LookupLayer.compute_mask:  # In a subclass.
            return NotImplemented
        if (rank := tf.TensorShape(outputs.shape).rank or 0) < 3:
            return None
        ids = inputs if hasattr(inputs, "shape") else as_any_tensor(inputs, tf.int64)
        return self._mask_for(ids, previous_mask, len(ids.shape) == rank)

    def _mask_for(self, ids: Any, given: Any, pool: bool) -> Any:
        """None for a result without an axis of steps: a mask would drop examples from the loss."""
        if isinstance(ids, keras.KerasTensor):
            return self._symbolic_mask_for(ids, given, pool)
        ids = as_any_tensor(ids, tf.int64)
        if not self.send_mask or (ids.shape.rank or 0) - pool < 2:
            return None
        if pool:  # A mask of whole bags goes on. One of ids ends with the axis that it described.
            mask = _ids.as_mask(given)
            return mask if mask is not None and mask.shape.rank == ids.shape.rank - 1 else None
        return _ids.to_keras_mask(ids, self._entries_that_count(ids, given))

    def _symbolic_mask_for(self, ids: keras.KerasTensor, given: Any, pool: bool) -> Any:
        """Only where it is exact, since Keras may keep it. Each call on data makes its own."""
        skips = self._skipped_from() or self._has_unseen_to_skip()
        is_plain = tf.as_dtype(ids.dtype).is_integer and not (ids.sparse or skips)
        if not (self.send_mask and is_plain and len(ids.shape) >= 2) or pool or given is not None:
            return None
        return (
            keras.ops.not_equal(ids, *paddings) if len(paddings := self._paddings()) == 1 else None
        )

    def _act_as_version_1(self) -> None:
        self.send_mask, self._version = False, 1

    def save_own_variables(self, store: Any) -> None:
        self._save_table(store)
        store["version"] = self._version

    def load_own_variables(self, store: Any) -> None:
        keys = set(store.keys())
        version = int(store["version"]) if "version" in keys else 1
        _check_version(version, f"The weights of {self.name} have")
        self._load_table({key: store[key] for key in keys - {"version"}})
        if self._awaits_its_weights and version == 1:
            self._act_as_version_1()
        self._awaits_its_weights = False

    def _save_table(self, store: Any) -> None:
        super().save_own_variables(store)

    def _load_table(self, arrays: dict[str, Any]) -> None:
        super().load_own_variables(arrays)

    def get_config(self) -> dict[str, Any]:
        own = {"config_version": VERSION, "send_mask": self.send_mask}
        if self.row_regularizer is not None:
            own["row_regularizer"] = keras.regularizers.serialize(self.row_regularizer)
        return {**super().get_config(), **self._sharing_config(), **own}

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> Any:
        # One that was written by hand has no version either, but lacks what Keras adds.
        version = config.pop("config_version", 1 if "trainable" in config else VERSION)
        _check_version(version, "The config has")
        layer = cls(**config)
        if version == 1:
            layer._act_as_version_1()
        return layer


def _check_version(version: int, subject: str) -> None:
    if version > VERSION:
        raise ValueError(f"{subject} version {version}, which needs a later tf_embeddingbag.")


def check_rank(shape: tf.TensorShape, pool: bool) -> None:
    if pool and shape.rank is not None and shape.rank < 2:
        raise ValueError(
            f"indices must be [batch, ..., length], but has shape {shape}: pooling it would merge "
            "the whole batch. For one id in each example, pass ids[:, None] or pool=False."
        )
