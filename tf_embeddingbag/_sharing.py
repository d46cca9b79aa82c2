"""Layers that use a table which others may use too."""

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

import keras

from tf_embeddingbag import _private_api
from tf_embeddingbag._inputs import refuse_keras_2
from tf_embeddingbag._scoped import Scoped
from tf_embeddingbag._sources import is_read_only

# While a model is made from another's configs: the tables so far, by the ids of their originals.
copies_of_tables = Scoped[dict[int, keras.Layer] | None](None)


class Keras3Layer(keras.layers.Layer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_keras_2(args)
        return super().__call__(*args, **kwargs)


class SharingLayer(Keras3Layer):
    """A table, a user of tables, or both. A table trains unless it is frozen, or all its users are.

    Keras would freeze a table along with any one layer that holds it.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.pop("table_id", None)  # A subclass's `from_config` may pass it on.
        super().__init__(**kwargs)
        self._users: weakref.WeakSet[keras.Layer] = weakref.WeakSet()

    def _used_tables(self) -> Iterable["SharingLayer"]:
        return ()

    def _add_user(self, user: keras.Layer) -> None:
        self._users.add(user)
        self._update_weights()

    @property
    def trainable(self) -> bool:
        is_in_a_model = bool(self._inbound_nodes)  # Which is then a user too.
        is_wanted = is_in_a_model or not self._users or any(user.trainable for user in self._users)
        return bool(self._trainable and is_wanted)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        tables = list(self._used_tables())
        for layer in self._layers:
            if value or layer not in tables:
                layer.trainable = value
        self._update_weights()

    def __setattr__(self, name: str, value: Any) -> None:
        # Keras skips a value that is there already, and the users may be all that makes it so.
        (object if name == "trainable" else Keras3Layer).__setattr__(self, name, value)

    def _reading_tables(self) -> contextlib.AbstractContextManager[None]:
        """In this scope, a frozen layer gives no gradient to a table that others train."""
        is_kept_out = not self.trainable and any(table.trainable for table in self._used_tables())
        return is_read_only.set_to(is_kept_out or is_read_only.get())

    def _update_weights(self) -> None:
        for variable in self._trainable_variables:
            _private_api.set_trainable(variable, self.trainable)
        for table in self._used_tables():
            table._update_weights()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        nodes = len(self._inbound_nodes)
        outputs = super().__call__(*args, **kwargs)
        if self._users and len(self._inbound_nodes) > nodes:
            self._update_weights()
        return outputs

    def rematerialized_call(self, layer_call: Any, *args: Any, **kwargs: Any) -> Any:
        """A lookup keeps only its inputs anyway, and recomputing would make its gradient dense."""
        return layer_call

    def _sharing_config(self) -> dict[str, Any]:
        """For `get_config`."""
        return {"trainable": self._trainable} | ({"table_id": id(self)} if self._users else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config, copies = dict(config), copies_of_tables.get()
        if (original := config.pop("table_id", None)) is None or copies is None:
            return cls._from_own_config(config)
        if original not in copies:
            copies[original] = cls._from_own_config(config)
        return copies[original]

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


def holds_ours(layer: keras.Layer) -> bool:
    return any(isinstance(inner, Keras3Layer) for inner in _private_api.all_layers(layer))


def add_holders_as_users(model: keras.Layer) -> None:
    """A layer of the user's own that has a shared table for an attribute uses it too."""
    for holder in _private_api.all_layers(model):
        for table in holder._layers:
            if isinstance(table, SharingLayer) and table._users:
                table._add_user(holder)
