"""The MultiEmbeddingBag layer."""

import functools
import json
import urllib.parse
from collections.abc import Mapping
from typing import Any, TypeGuard

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._inputs.arguments import blaming
from tf_embeddingbag._inputs.tensors import AnyTensor, as_any_tensor
from tf_embeddingbag._tables import places
from tf_embeddingbag._tables.sharing import SharingLayer
from tf_embeddingbag._tables.table import pool_together
from tf_embeddingbag.layers import _quantization
from tf_embeddingbag.layers._lookup_layer import LookupLayer
from tf_embeddingbag.layers.dynamic_embedding import DynamicEmbedding
from tf_embeddingbag.layers.embedding_bag import EmbeddingBag


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class MultiEmbeddingBag(SharingLayer):
    """Pools many features, each in its table, with one op for them all.

    >>> layer = MultiEmbeddingBag(
    ...     tables={"films": EmbeddingBag(1000, 16, combiner="mean"), "tags": EmbeddingBag(50, 4)},
    ...     features={"seen": "films", "liked": "films", "tags": "tags"},
    ...     concatenate=True,
    ... )
    >>> layer({"seen": [[3, 14], [15]], "liked": [[3], []], "tags": [[1], [2]]}).shape
    TensorShape([2, 36])

    Args:
        tables: For each table's name, an `EmbeddingBag`, a dict of its arguments, or a
            `DynamicEmbedding` with a combiner. They become the layers in `self.tables`.
        features: For each feature's name, the name of its table. Features may share one.
        concatenate: Whether to join the results along the last axis, in the order of `features`.

    Call arguments:
        indices: A dict with each feature's ids, as `EmbeddingBag` takes them. Other keys are
            ignored.
        weights: A dict with the weights of those features that have any.

    Returns:
        A dict with `[batch, ..., output_dim]` for each feature, or one concatenated tensor.
    """

    def __init__(
        self,
        tables: Mapping[str, Any],
        features: Mapping[str, str],
        concatenate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # It would round the weights of ids.
        keras_layers.accept_python_inputs(self)
        self.supports_masking = True
        _check_names(tables, features)
        self.tables = {name: self._as_layer(name, table) for name, table in tables.items()}
        self.features = dict(features)
        self.concatenate = concatenate
        for name, table in self.tables.items():
            table._add_user(self)
            # Keras's files hold a dict by position, and checkpoints leave it out. Both go by these
            # names, which Keras reaches first. If a file lacks them, it goes on to the dict.
            setattr(self, f"table_{urllib.parse.quote(name, safe='')}", table)

    def _used_tables(self) -> list[LookupLayer]:
        return list(self.tables.values())

    def _as_layer(self, name: str, table: Any) -> LookupLayer:
        with blaming(f"Table {name!r}"):
            if isinstance(table, Mapping):
                defaults = {"name": name.replace("/", "_"), "dtype": self.dtype_policy}
                return EmbeddingBag(**{**defaults, **table})
            if not isinstance(table, LookupLayer) or table.combiner is None:
                raise TypeError(
                    "Expected an EmbeddingBag, a dict of its arguments, or a DynamicEmbedding "
                    f"with a combiner, but found {table!r}."
                )
        return table

    def _table_of(self, feature: str) -> LookupLayer:
        return self.tables[self.features[feature]]

    def build(self, input_shape: Any = None) -> None:
        for name, table in self.tables.items():
            if not table.built:
                table.build()
            places.name_table(table.weights, self, name)

    def __call__(self, indices: Any, weights: Any = None, **kwargs: Any) -> Any:
        """Converts lists and arrays first: Keras refuses a dict that has both those and tensors."""
        self._check_keys(indices, weights)
        indices = self._as_tensors(indices, tf.int64)
        if weights:
            kwargs["weights"] = self._as_tensors(weights, tf.float64)
        return super().__call__(indices, **kwargs)

    def _as_tensors(self, values: Mapping[str, Any], dtype_hint: tf.DType) -> dict[str, Any]:
        """Tensors under other keys stay, because Keras wants each of a model's inputs used."""
        tensors = {}
        for key, value in values.items():
            if isinstance(value, (keras.KerasTensor, AnyTensor)):
                tensors[key] = value
            elif value is not None and key in self.features:
                with blaming(_label(key)):
                    tensors[key] = as_any_tensor(value, dtype_hint)
        return tensors

    def _check_keys(self, indices: Any, weights: Any) -> None:
        for name, given in (("indices", indices), ("weights", {} if weights is None else weights)):
            if not isinstance(given, Mapping):
                raise TypeError(f"{name} must be a dict by feature, not a {type(given).__name__}.")
        if missing := [feature for feature in self.features if indices.get(feature) is None]:
            raise ValueError(f"indices lacks the features {missing}. It has {list(indices)}.")
        if unknown := [key for key in weights or () if key not in self.features]:
            raise ValueError(f"weights has {unknown}, but the features are {list(self.features)}.")

    def call(
        self,
        indices: Any,
        weights: Any = None,
        mask: Any = None,
        indices_mask: Any = None,  # Keras's name for the masks when there are weights too.
    ) -> dict[str, AnyTensor] | AnyTensor:
        masks = mask or indices_mask or {}
        lookups, pooled = {}, {}
        for feature in self.features:
            table, label = self._table_of(feature), _label(feature)
            ids, factors = indices[feature], (weights or {}).get(feature)
            with blaming(label), self._reading(table):
                if _is_plain(table):
                    lookups[label] = table._lookup(ids, factors, masks=[masks.get(feature)])
                else:  # Its own call does more than a lookup.
                    pooled[label] = table(ids, factors, mask=masks.get(feature))
        pooled |= pool_together(lookups)
        outputs = {key: tf.cast(pooled[_label(key)], self.compute_dtype) for key in self.features}
        if not self.concatenate:
            return outputs
        _concatenated_shape(outputs)
        return tf.concat(list(outputs.values()), axis=-1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        outputs = {
            key: keras.KerasTensor(self._table_of(key).compute_output_shape(input_shape[key]))
            for key in self.features
        }
        if self.concatenate:
            return _concatenated_shape(outputs)
        return {key: output.shape for key, output in outputs.items()}

    def compute_output_spec(self, indices: Any, weights: Any = None, **masks: Any) -> Any:
        specs = {}
        for feature in self.features:
            with blaming(_label(feature)):
                own = self._table_of(feature).compute_output_spec(indices[feature])
            specs[feature] = keras.KerasTensor(own.shape, self.compute_dtype, ragged=own.ragged)
        if not self.concatenate:
            return specs
        is_ragged = any(spec.ragged for spec in specs.values())
        return keras.KerasTensor(_concatenated_shape(specs), self.compute_dtype, ragged=is_ragged)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """Masks of whole bags go on. Side by side, a step is hidden if all features hide it."""
        given = previous_mask or {}
        if all(given.get(key) is None for key in self.features):
            return None
        masks = {
            key: self._table_of(key).compute_mask(inputs[key], given.get(key))
            for key in self.features
        }
        if not self.concatenate:
            return masks
        is_whole = all(mask is not None for mask in masks.values())
        return functools.reduce(tf.logical_or, masks.values()) if is_whole else None

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["names"] = np.frombuffer(json.dumps(sorted(self.tables)).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        arrays = {key: store[key] for key in store.keys()}  # noqa: SIM118 (it is no dict)
        if "names" in arrays:
            saved = json.loads(arrays.pop("names").tobytes())
            if not set(self.tables) <= set(saved):
                raise ValueError(f"The file has the tables {saved}, and not {list(self.tables)}.")
        super().load_own_variables(arrays)

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Quantizes each table that is an `EmbeddingBag` of floats."""
        is_for_a_model = self.__dict__.pop("_is_chosen_by_a_model", False)
        mode = _quantization.requested_mode(self, mode, config)
        tables = [
            table
            for table in self._fixed_tables()
            if table.quantization_mode is None and (type(table) is EmbeddingBag or not type_check)
        ]
        if is_for_a_model:  # Whose `filters` may spare some of the tables.
            if not tables:
                raise NotImplementedError(f"{self.name} has no table left to quantize.")
            return
        if not tables:
            raise ValueError(f"The tables of {self.name} are dynamic, or already quantized.")
        for table in tables:
            with blaming(f"Table {table.name!r}"):
                table.quantize(mode, type_check=type_check)

    def _fixed_tables(self) -> list[EmbeddingBag]:
        distinct = {id(table): table for table in self.tables.values()}.values()
        return [table for table in distinct if isinstance(table, EmbeddingBag)]

    @property
    def quantization_mode(self) -> str | None:
        """The mode that all of the fixed tables have, if there is one."""
        modes = {table.quantization_mode for table in self._fixed_tables()}
        return modes.pop() if len(modes) == 1 else None

    def quantized_call(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Lists of pairs, because their order matters, and tools that rewrite JSON sort keys."""
        return {
            **super().get_config(),
            **self._sharing_config(),
            "tables": [[name, table._as_shared_config()] for name, table in self.tables.items()],
            "features": [list(pair) for pair in self.features.items()],
            "concatenate": self.concatenate,
        }

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> "MultiEmbeddingBag":
        tables = {key: keras.saving.deserialize_keras_object(own) for key, own in config["tables"]}
        return cls(**{**config, "tables": tables, "features": dict(config["features"])})


def _is_plain(table: LookupLayer) -> TypeGuard[EmbeddingBag | DynamicEmbedding]:
    return type(table) in (EmbeddingBag, DynamicEmbedding) and table.activity_regularizer is None


def _label(feature: str) -> str:
    return f"Feature {feature!r}"


def _check_names(tables: Any, features: Any) -> None:
    for name, given in (("tables", tables), ("features", features)):
        if not (isinstance(given, Mapping) and given and all(isinstance(k, str) for k in given)):
            raise ValueError(f"{name} must be a dict by name, and not empty, but is {given!r}.")
    for feature, table in features.items():
        if table not in list(tables):
            raise ValueError(
                f"{_label(feature)} names the table {table!r}, but there are only {list(tables)}."
            )


def _concatenated_shape(outputs: Mapping[str, Any]) -> tuple[int | None, ...] | None:
    shapes = {feature: tf.TensorShape(output.shape) for feature, output in outputs.items()}
    try:
        outer = functools.reduce(tf.TensorShape.merge_with, (s[:-1] for s in shapes.values()))
    except ValueError:
        found = ", ".join(f"{feature!r} {shape}" for feature, shape in shapes.items())
        raise ValueError(
            f"To be concatenated, results may differ only in their last axis, but are {found}."
        ) from None
    if any(shape.rank is None for shape in shapes.values()):
        return None
    return (*outer, sum(shape[-1] for shape in shapes.values()))
