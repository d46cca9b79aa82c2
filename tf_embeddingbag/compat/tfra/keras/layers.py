"""Recommenders-Addons' `Embedding`, for Keras 3."""

from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag.compat._core import existing_or_default
from tf_embeddingbag.compat.tfra import _policies
from tf_embeddingbag.compat.tfra._modes import is_training
from tf_embeddingbag.compat.tfra._variable import Variable
from tf_embeddingbag.layers import DynamicEmbedding

_VARIABLE_OPTIONS = ("partitioner", "kv_creator", "restrict_policy", "bp_v2")


@keras.saving.register_keras_serializable(package="tf_embeddingbag.compat.tfra")
class Embedding(DynamicEmbedding):
    """Gives each key its vector. Its table is `params`, a `Variable`.

    As in Recommenders-Addons, `combiner` and `with_unique` change no result.
    """

    def __init__(
        self,
        embedding_size: int,
        key_dtype: Any = tf.int64,
        value_dtype: Any = tf.float32,
        combiner: str = "sum",
        initializer: Any = None,
        devices: Any = None,
        name: str | None = None,
        with_unique: bool = True,
        init_capacity: int = 0,
        **kwargs: Any,
    ) -> None:
        if (dtype := tf.as_dtype(value_dtype)).is_integer:
            raise ValueError(f"An Embedding holds floats. For {dtype.name}, use a Variable.")
        params = Variable(
            key_dtype,
            value_dtype,
            embedding_size,
            devices,
            name=f"{name or 'embedding'}-parameter",
            initializer="random_normal" if initializer is None else initializer,
            trainable=kwargs.get("trainable", True),
            **{option: kwargs.pop(option) for option in _VARIABLE_OPTIONS if option in kwargs},
        )
        kwargs.setdefault("dtype", params.value_dtype.name)
        super().__init__(table=params.table, name=name, **kwargs)
        self.embedding_size = embedding_size
        self.params = params

    def call(self, ids: Any, mask: Any = None) -> Any:  # type: ignore[override]
        rows = super().call(ids, mask=mask)
        return self.params.noting_use(ids, rows) if is_training() else tf.stop_gradient(rows)

    def compute_output_spec(self, ids: Any, **masks: Any) -> Any:  # type: ignore[override]
        return super().compute_output_spec(ids)

    def get_config(self) -> dict[str, Any]:
        table, policy = self.table.get_config(), self.params.restrict_policy
        return {
            **super(DynamicEmbedding, self).get_config(),
            "embedding_size": self.embedding_size,
            "value_dtype": table["dtype"],
            **{name: table[name] for name in ("key_dtype", "initializer", "devices")},
            "max_norm": self.max_norm,
            "restrict_policy": policy and keras.saving.get_registered_name(type(policy)),
        }

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> Any:
        if name := config["restrict_policy"]:
            policy = keras.saving.get_registered_object(name, module_objects=vars(_policies))
            if not (isinstance(policy, type) and issubclass(policy, _policies.RestrictPolicy)):
                raise ValueError(f"Pass the restrict policy {name!r} in custom_objects.")
            config = {**config, "restrict_policy": policy}
        config["devices"] = existing_or_default(config["devices"])
        return super()._from_own_config(config)


BasicEmbedding = Embedding

__all__ = ["BasicEmbedding", "Embedding"]
