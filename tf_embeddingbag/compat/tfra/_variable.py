"""`Variable`."""

import collections
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

import tf_embeddingbag as eb
from tf_embeddingbag.compat._core import KeyedTable, Options, Storage, tf1
from tf_embeddingbag.compat.tfra import _files
from tf_embeddingbag.compat.tfra._modes import is_training
from tf_embeddingbag.compat.tfra._shards import Shard, Size
from tf_embeddingbag.compat.tfra._values import values_of


class Variable(tf1.Listable, keras.layers.Layer):
    """A dynamic table with the methods of Recommenders-Addons. In a TF 1 graph they return ops.

    `shared_name` and `init_size` change nothing, and `initializer=None` means zeros. It is a
    layer, so that a Keras model which holds it trains and saves it.

    Attributes:
        table: The `DynamicTable` behind it. None in a TF 1 graph, where Keras 3 does not run.
            For integer values, its rows are floats that stand for them.
        tables: Its shards, also as `_tables`. Each has a `name`, a `device`, a `resource_handle`
            and a `size()`, and can be in the list of a `Saver`.
        trainable_store: The trainables of its lookups, by the lookups' names.
    """

    def __init__(
        self,
        key_dtype: Any = tf.int64,
        value_dtype: Any = tf.float32,
        dim: int = 1,
        devices: Sequence[str] | str | None = None,
        partitioner: Any = None,
        shared_name: str | None = None,
        name: str = "DynamicEmbedding_Variable",
        initializer: Any = None,
        trainable: bool = True,
        checkpoint: bool = True,
        init_size: int = 0,
        kv_creator: Any = None,
        restrict_policy: Any = None,
        bp_v2: bool = False,
    ) -> None:
        if kv_creator is not None:
            raise ValueError("kv_creator must be None: there is one kind of table, on the host.")
        if partitioner is not None:
            warnings.warn(
                "partitioner is not used: a hash of the key picks its shard.", stacklevel=2
            )
        flat_name, values = name.replace("/", "_"), values_of(value_dtype, dim)
        trainable = trainable and values.dtype.is_floating
        super().__init__(name=flat_name, trainable=trainable)
        self.built, self.supports_jit = True, False
        self.checkpoint, self.bp_v2 = checkpoint, bp_v2
        self._devices = None if devices is None else _on_host(devices)
        settings = values.table_settings(0.0 if initializer is None else initializer)
        settings |= {"key_dtype": key_dtype, "seed": _seed_for(initializer)}

        self.table: eb.DynamicTable | None = None
        if tf.compat.v1.executing_eagerly_outside_functions():
            self.table = eb.DynamicTable(
                **settings, devices=self._devices, name=flat_name, trainable=trainable
            )
            self.storage = self.table.storage
            self.table.anchor.params = self.table.anchor.value.params = self
            self.table.anchor.value.update_op = _refuse_update_op
        else:
            self.storage = Storage(Options(**settings), self._devices, name)
            if checkpoint:
                saveables = tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS
                tf.compat.v1.add_to_collection(saveables, tf1.Saveable(self.storage, name))
        self.name, self.initializer = name, initializer  # Keras would have refused a scope.

        self.key_dtype, self._values = self.storage.options.key_dtype, values
        self.dim, self.value_dtype = values.dim, values.dtype
        self.tables = [Shard(self.storage, i, name) for i in range(len(self.storage.shards))]
        self._total_size = Size(self.storage.size)
        # Not a dict, in which Keras and checkpoints would look for weights.
        self.trainable_store: collections.UserDict[str, Any] = collections.UserDict()
        self.devices = self._devices or [shard.device for shard in self.tables]
        self.shard_num = len(self.tables)
        self.slots: dict[str, Variable] = {}  # Of TF 1's and legacy optimizers, by name.
        self.restrict_policy = None if restrict_policy is None else restrict_policy(self)

    @property
    def _tables(self) -> list[Shard]:
        return self.tables

    def lookup(self, keys: Any, return_exists: bool = False, name: str | None = None) -> Any:
        """It has no gradient; `embedding_lookup` has."""
        rows, exists = KeyedTable(self.storage).gather(keys)
        values = self._values.from_rows(rows)
        return (values, exists) if return_exists else values

    def upsert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        return self.storage.upsert(keys, self._values.to_rows(values))

    def accum(
        self, keys: Any, old_values: Any, new_values: Any, exists: Any, name: str | None = None
    ) -> Any:
        """Adds the change to a key that existed and still does; inserts one that still does not."""
        keys = self.storage.dense_keys(keys)
        current, exists_now = self.lookup(keys, return_exists=True)
        old, new = map(self._values.convert, (old_values, new_values))
        existed = tf.reshape(exists, tf.shape(keys))
        changes = tf.where(existed[..., None], new - old, tf.zeros_like(current))
        values = tf.where(exists_now[..., None], current + _summed_by_key(changes, keys), new)
        chosen = tf.where(tf.equal(exists_now, existed))
        return self.upsert(tf.gather_nd(keys, chosen), tf.gather_nd(values, chosen))

    def remove(self, keys: Any, name: str | None = None) -> Any:
        """Their slots and their status go with them."""
        return tf.group([each.storage.remove(keys) for each in self._with_companions()])

    def clear(self, name: str | None = None) -> Any:
        return tf.group([each.storage.edit(clear=True) for each in self._with_companions()])

    def export(self, name: str | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        keys, rows = self.storage.items()
        return keys, self._values.from_rows(rows)

    def size(self, index: int | None = None, name: str | None = None) -> tf.Tensor:
        """Of one shard, or of all. It can be called when a graph has been finalized."""
        return self._total_size() if index is None else self.tables[index].size()

    def restrict(self, num_reserved: int, **kwargs: Any) -> Any:
        """Keeps the `num_reserved` keys that the restrict policy ranks highest."""
        if self.restrict_policy is None:
            raise ValueError(f"To restrict {self.name}, make it with a restrict_policy.")
        return self.restrict_policy.apply_restriction(num_reserved, **kwargs)

    def get_slot_variables(self, optimizer: Any) -> list["Variable"]:
        """The tables that hold the slots of a `tf.compat.v1.train` optimizer, or a legacy one."""
        if not hasattr(optimizer, "get_slot"):
            raise TypeError(
                f"{type(optimizer).__name__} keeps no slots in tables of their own. Only the "
                "optimizers of tf.compat.v1.train and tf_keras.optimizers.legacy do."
            )
        prefix = f"{tf1.optimizer_name(optimizer)}/"
        return [slot for name, slot in sorted(self.slots.items()) if name.startswith(prefix)]

    def get_trainable_by_name(self, name: str) -> Any:
        """That of the lookup with this name, or None."""
        return self.trainable_store.get(name)

    def save_to_file_system(
        self, dirpath: Any, proc_size: int = 1, proc_rank: int = 0, **options: Any
    ) -> Any:
        """Writes the keys and values, in the files of Recommenders-Addons."""
        stem = f"{self.name.replace('/', '_')}_mht_1of1_rank{proc_rank}_size{proc_size}"
        path = os.path.join(self._directory(dirpath, **options), stem)
        return _when_run(lambda *arrays: _files.write_files(path, *arrays), self.export(), [])

    def load_from_file_system(self, dirpath: Any, **options: Any) -> Any:
        """Upserts what every shard of every process wrote there."""
        return self._load(self._directory(dirpath, **options))

    def load_from_checkpoint(self, path: Any) -> Any:
        """Upserts from a checkpoint of Recommenders-Addons, also into the slots that exist."""
        return tf.group([each._load(os.fspath(path)) for each in (self, *self.slots.values())])

    def companion(self, suffix: str, dim: int, dtype: tf.DType, initial: Any = None) -> "Variable":
        """A table for more state about the same keys, on the same devices."""
        options: Any = {"name": f"{self.name}/{suffix}", "checkpoint": self.checkpoint}
        options |= {"initializer": initial, "trainable": False}
        made = Variable(self.key_dtype, dtype, dim, self._devices, **options)
        setattr(self, suffix.replace("/", "_"), made)  # Where Keras and checkpoints find it.
        return made

    def noting_use(self, ids: Any, rows: Any) -> Any:
        """Returns the rows, such that their gradient tells the restrict policy of the ids."""
        if (policy := self.restrict_policy) is None or not is_training():
            return rows
        if isinstance(rows, tf.RaggedTensor):
            return rows.with_flat_values(self.noting_use(ids, rows.flat_values))
        keys = KeyedTable(self.storage).as_ids(ids)
        while not isinstance(keys, tf.Tensor):
            keys = keys.values

        @tf.custom_gradient
        def noted(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                with tf.control_dependencies([policy.apply_update(keys)]):
                    return tf.identity(upstream)

            return tf.identity(rows), gradient

        return noted(rows)

    def _saved_children(self, found: dict[str, Any], for_checkpoint: bool) -> dict[str, Any]:
        if for_checkpoint and not self.checkpoint:
            return {}
        return {name: child for name, child in found.items() if name != "tables"}

    def _storages(self) -> dict[str, Storage]:
        return {each.name: each.storage for each in self._with_companions()}

    def _with_companions(self) -> list["Variable"]:
        status = getattr(self.restrict_policy, "status", None)
        return [self, *self.slots.values(), *([status] if isinstance(status, Variable) else [])]

    def _load(self, path: str) -> Any:
        dtypes = [tf.int32 if self.key_dtype == tf.int32 else tf.int64, self.value_dtype]
        keys, values = _when_run(
            lambda: _files.read_table(path, self.name, self.dim, *dtypes), [], dtypes
        )
        return self.upsert(keys, values)

    @staticmethod
    def _directory(
        dirpath: Any,
        dirpath_env: str = "TFRA_SAVED_KV",
        buffer_size: int = 0,
        load_entire_dir: bool = True,
        name: str | None = None,
    ) -> str:
        return os.environ.get(dirpath_env) or os.fspath(dirpath)


def _summed_by_key(rows: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Each key gets the sum over all of its occurrences."""
    distinct, places = tf.unique(tf.reshape(keys, [-1]))
    places = tf.reshape(places, tf.shape(keys))
    return tf.gather(tf.math.unsorted_segment_sum(rows, places, tf.size(distinct)), places)


def _refuse_update_op(v0: Any = None) -> NoReturn:
    raise TypeError(
        "Outside TF 1 graphs, all lookups of a table share a trainable, which has no ids. To "
        "insert them, call variable.upsert(ids, variable.lookup(ids))."
    )


def _seed_for(initializer: Any) -> int | None:
    """One that follows from TensorFlow's global seed, unless the initializer has its own."""
    with tf.init_scope():
        seeds = tf.compat.v1.random.get_seed(None)
    if None in seeds or getattr(initializer, "seed", None) is not None:
        return None
    return int(seeds[0]) << 31 | int(seeds[1])


def _on_host(devices: Sequence[str] | str) -> list[str]:
    names = [devices] if isinstance(devices, str) else list(devices)
    for i, name in enumerate(names):
        if (spec := tf.DeviceSpec.from_string(name)).device_type not in ("CPU", None):
            warnings.warn(f"Tables live on the host, so {name} stands for its CPU.", stacklevel=3)
            names[i] = spec.replace(device_type="CPU", device_index=0).to_string()
    return names


def _when_run(function: Callable[..., Any], inputs: Sequence[tf.Tensor], dtypes: list[Any]) -> Any:
    """Calls a function of arrays: now, or in a graph when the result is run."""
    if tf.executing_eagerly():
        return function(*(tensor.numpy() for tensor in inputs))
    return tf.numpy_function(function, list(inputs), dtypes)
