"""Layers that use a table which others may use too."""

import contextlib
import uuid
import weakref
from typing import Any

import keras

from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._framework.keras_layers import Keras3Layer
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._tables.table import is_read_only

_CONFIG_KEYS = ("table_id", "unfrozen_tables")
# By their ids, since a user's model need not be hashable.
_Layers = weakref.WeakValueDictionary[int, keras.Layer]

# While a model is made from another's configs: the copy of each of its tables, once there is one.
copies_of_tables = Scoped[dict[str, keras.Layer | None] | None](None)


class SharingLayer(Keras3Layer):
    """A table, a user of tables, or both. A table trains unless it is frozen, or all its users are.

    Keras would freeze a table along with any one layer that holds it.
    """

    def __init__(self, **kwargs: Any) -> None:
        # A subclass's `from_config` may pass these on.
        kwargs = {key: value for key, value in kwargs.items() if key not in _CONFIG_KEYS}
        super().__init__(**kwargs)
        self._table_id = uuid.uuid4().hex
        self._users: _Layers = weakref.WeakValueDictionary()
        # Those that were all frozen when this table was unfrozen. It trains through them anyway.
        self._overruled_users: _Layers = weakref.WeakValueDictionary()

    def _used_tables(self) -> list[Any]:
        return []

    def _add_user(self, user: keras.Layer) -> None:
        self._users[id(user)] = user
        self._update_weights()

    def _trains_through(self, user: keras.Layer) -> bool:
        return bool(user.trainable or id(user) in self._overruled_users)

    @property
    def trainable(self) -> bool:
        is_in_a_model = keras_layers.count_uses(self) > 0  # Which is then a user too.
        users = list(self._users.values())
        is_wanted = is_in_a_model or not users or any(map(self._trains_through, users))
        return keras_layers.own_trainable(self) and is_wanted

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._set_trainable(bool(value))
        if value and not self.trainable:
            self._overruled_users.update(self._users)
        self._update_weights()

    def _set_trainable(self, value: bool) -> None:
        keras_layers.own_trainable(self, value)
        self._stop_being_overruled()
        tables = {id(table) for table in self._used_tables()}
        for layer in keras_layers.own_layers(self):
            if id(layer) not in tables:
                layer.trainable = value
            elif value:
                layer._set_trainable(True)

    def _stop_being_overruled(self) -> None:
        for table in self._used_tables():
            table._overruled_users.pop(id(self), None)
            table._stop_being_overruled()

    def __setattr__(self, name: str, value: Any) -> None:
        # Keras skips a value that is there already, and the users may be all that makes it so.
        (object if name == "trainable" else Keras3Layer).__setattr__(self, name, value)

    def _reading(self, table: "SharingLayer") -> contextlib.AbstractContextManager[None]:
        """In this scope, a frozen layer gives no gradient to a table that others train."""
        is_kept_out = table.trainable and not table._trains_through(self)
        return is_read_only.set_to(is_kept_out or is_read_only.get())

    def _update_weights(self) -> None:
        keras_layers.set_weights_trainable(self, self.trainable)
        for table in self._used_tables():
            table._update_weights()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        uses = keras_layers.count_uses(self)
        outputs = super().__call__(*args, **kwargs)
        if self._users and keras_layers.count_uses(self) > uses:
            self._update_weights()
        return outputs

    def rematerialized_call(self, layer_call: Any, *args: Any, **kwargs: Any) -> Any:
        """A lookup keeps only its inputs anyway, and recomputing would make its gradient dense."""
        return layer_call

    def _sharing_config(self) -> dict[str, Any]:
        """For `get_config`."""
        tables = self._used_tables()
        config = {
            "table_id": self._table_id if self._users else None,
            "unfrozen_tables": [i for i, t in enumerate(tables) if id(self) in t._overruled_users],
        }
        flag = {"trainable": keras_layers.own_trainable(self)}
        return flag | {key: own for key, own in config.items() if own}

    def _as_shared_config(self) -> dict[str, Any]:
        """For the config of a user of this table."""
        config = dict(keras.saving.serialize_keras_object(self))
        config.pop("shared_object_id", None)
        # Keras would add this mark on meeting the table again: too late for the first config. While
        # it loads, the mark would merge the clones that a model's __init__ makes.
        mark = {} if keras_layers.is_loading_a_model() else {"shared_object_id": id(self)}
        return config | mark

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        copies, original = copies_of_tables.get() or {}, config.get("table_id", "")
        if (layer := copies.get(original)) is not None:
            return layer
        layer = cls._from_own_config({k: v for k, v in config.items() if k not in _CONFIG_KEYS})
        for place in config.get("unfrozen_tables", ()):
            layer._used_tables()[place]._overruled_users[id(layer)] = layer
        layer._update_weights()
        if original in copies:
            copies[original] = layer
        return layer

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


def holds_ours(layer: keras.Layer) -> bool:
    return any(isinstance(inner, Keras3Layer) for inner in keras_layers.all_layers(layer))


def add_holders_as_users(model: keras.Layer) -> None:
    """A layer of the user's own that has a shared table for an attribute uses it too."""
    for holder in keras_layers.all_layers(model):
        for table in keras_layers.own_layers(holder):
            if isinstance(table, SharingLayer) and table._users:
                table._add_user(holder)
