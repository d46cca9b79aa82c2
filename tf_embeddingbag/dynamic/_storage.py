"""The shards of a dynamic table: sends each its keys, and joins their answers."""

import copy
import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_embeddingbag import _distribute, _private_api
from tf_embeddingbag._library import ops
from tf_embeddingbag.dynamic._options import PARTS, Options, parts_of
from tf_embeddingbag.dynamic._shard import Shard

_WRITE_OUT = type(keras.export.ExportArchive()).write_out

PART_NAMES = [f"part_{part}" for part in range(PARTS)]


class Stamps(NamedTuple):
    """Of the last delta that a table took, and the last that it gave. As in table/table.h."""

    applied: int
    exported: int


NO_STAMP, UNRECORDED = -1, -2


class Storage(_private_api.Trackable):
    """Keys are dense int64 tensors. It needs no Keras, so it works in a TF 1 graph too."""

    def __init__(self, options: Options, devices: Sequence[str] | None, name: str) -> None:
        self.options = options
        devices = _host_devices(devices)
        with tf.init_scope():
            # The processes of a TF 1 cluster find a table by its name.
            unique = tf.compat.v1.get_default_graph().unique_name(f"{name}/table")
            unique = uuid.uuid4().hex if tf.executing_eagerly() else unique
            self.shards = [
                Shard(
                    self,
                    f"{name.replace('/', '_')}_mht_{i + 1}of{len(devices)}",
                    device,
                    {"shared_name": f"{unique}_{i}", **options.shard_attributes(i, len(devices))},
                )
                for i, device in enumerate(devices)
            ]

    @property
    def handles(self) -> list[tf.Tensor]:
        return [shard.resource_handle for shard in self.shards]

    def size(self) -> tf.Tensor:
        return tf.add_n([shard.size() for shard in self.shards])

    def seed(self) -> tf.Tensor:
        """That of the first values. Loading may have replaced the one in `options`."""
        return ops.dynamic_table_seed(self.handles[0])

    def stamps(self) -> Stamps:
        """Those on which all shards agree."""
        each = [ops.dynamic_table_stamps(handle, []).numpy().tolist() for handle in self.handles]
        columns = zip(*each, strict=True)
        return Stamps(*(own[0] if len(set(own)) == 1 else NO_STAMP for own in columns))

    def set_stamps(self, **changes: int) -> None:
        stamps = list(self.stamps()._replace(**changes))
        for handle in self.handles:
            ops.dynamic_table_stamps(handle, stamps)

    def export(self, with_values: bool = True) -> list[tf.Tensor]:
        """Keys, values and scores for eviction."""
        exports = [
            ops.dynamic_table_export(handle, T=self.options.dtype, with_values=with_values)
            for handle in self.handles
        ]
        keys, values, scores = (tf.concat(pieces, axis=0) for pieces in zip(*exports, strict=True))
        values.set_shape([None, self.options.dim])
        return [keys, values, scores]

    def edit(
        self,
        keys: tf.Tensor | None = None,
        values: tf.Tensor | None = None,
        removed: tf.Tensor | None = None,
        clear: bool = False,
        seed: int | None = None,
    ) -> tf.Operation | None:
        """`keys` and `removed` are vectors, and `values` has a row for each key."""
        nothing = tf.zeros([0], tf.int64)
        if keys is None:
            keys, values = nothing, tf.zeros([0, self.options.dim], self.options.dtype)
        removed = nothing if removed is None else removed
        shares = (*self._deal(keys, values), *self._deal(removed))
        edits = [
            ops.dynamic_table_edit(*share, nothing if seed is None else seed, clear=clear)
            for share in zip(self.handles, *shares, strict=True)
        ]
        return tf.group(edits)

    def evict(self, keys: tf.Tensor) -> None:
        for share in zip(self.handles, *self._deal(keys), strict=True):
            ops.dynamic_table_evict(*share)

    def save(self) -> list[tf.Tensor]:
        """Everything, as a string for each part."""
        return [part for shard in range(len(self.shards)) for part in self._save_shard(shard)]

    def restore(self, parts: Sequence[Any]) -> tf.Operation | None:
        """No shard changes unless all of them accept their parts."""
        count = len(self.shards)
        shares = [[parts[part] for part in parts_of(shard, count)] for shard in range(count)]
        pairs = list(zip(self.handles, shares, strict=True))
        checks = [ops.dynamic_table_restore(*pair, check_only=True) for pair in pairs[1:]]
        with tf.control_dependencies(checks):
            first = ops.dynamic_table_restore(*pairs[0])
        with tf.control_dependencies([first]):
            others = [ops.dynamic_table_restore(*pair) for pair in pairs[1:]]
        return tf.group([first, *others])

    def load(self, read_part: Callable[[int], Any]) -> None:
        """As `restore`, eagerly, with only one part in memory at a time."""
        handles = self.handles
        try:
            for shard, handle in enumerate(handles):
                for part in parts_of(shard, len(handles)):
                    ops.dynamic_table_stage(handle, tf.constant(read_part(part)))
            for handle in handles:
                ops.dynamic_table_commit(handle)
        finally:
            for handle in handles:
                ops.dynamic_table_commit(handle, discard=True)

    def _deal(self, keys: tf.Tensor, *others: tf.Tensor) -> list[list[tf.Tensor]]:
        """Cuts each tensor into a share for each shard, keeping its order."""
        count = len(self.shards)
        if count == 1:
            return [[tensor] for tensor in (keys, *others)]
        unique = ops.unique_keys(keys, num_shards=count)
        owners = tf.gather(tf.repeat(tf.range(count), unique.shard_sizes), unique.numbers)
        return [tf.dynamic_partition(tensor, owners, count) for tensor in (keys, *others)]

    def _save_shard(self, shard: int) -> list[tf.Tensor]:
        count = len(parts_of(shard, len(self.shards)))
        with tf.device(self.shards[shard].device):  # Which then writes its own file.
            return list(ops.dynamic_table_save(self.handles[shard], num_parts=count))

    # The rest is TensorFlow's interface for checkpoints and SavedModels.

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # A checkpoint does not depend on the number of shards. Keras 3.12's export seeks its
        # resources among the children for a checkpoint.
        if save_type == "checkpoint" and not _private_api.is_within(_WRITE_OUT):
            return {}
        return {f"shard_{i}": shard for i, shard in enumerate(self.shards)}

    def _deserialization_dependencies(self, children: dict[str, Any]) -> dict[str, Any]:
        return children

    def _export_to_saved_model_graph(self, object_map: Any, **kwargs: Any) -> list[tf.Tensor]:
        object_map[self] = twin = copy.copy(self)
        twin.shards = [object_map[shard] for shard in self.shards]
        return []

    def _serialize_to_tensors(self) -> dict[str, Any]:
        if not tf.executing_eagerly():
            return dict(zip(PART_NAMES, self.save(), strict=True))
        # Lazily, because restoring calls this too, only to learn the names.
        saved = functools.cache(self._save_shard)
        return {
            PART_NAMES[part]: _private_api.LazyTensor(
                functools.partial(lambda i, j: saved(i)[j], i, j), tf.string, shard.device
            )
            for i, shard in enumerate(self.shards)
            for j, part in enumerate(parts_of(i, len(self.shards)))
        }

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> tf.Operation | None:
        return self.restore([tensors[name] for name in PART_NAMES])

    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        if self not in object_map:
            object_map[self] = _SavedParts()
        for variable, part in zip(object_map[self].parts, self.save(), strict=True):
            variable.assign(part)


class _SavedParts(_private_api.Trackable):
    """What an asynchronous checkpoint writes while training goes on."""

    def __init__(self) -> None:
        with tf.device("CPU:0"):
            self.parts = [_private_api.ResourceVariable(b"", trainable=False) for _ in PART_NAMES]

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return dict(zip(PART_NAMES, map(tf.convert_to_tensor, self.parts), strict=True))


def lowest_keys(keys: tf.Tensor, scores: tf.Tensor, keeping: int) -> tf.Tensor:
    """All but the `keeping` keys with the highest scores. Of a tie, the larger key is kept."""
    by_key = _ascending_order(keys)
    order = tf.gather(by_key, _ascending_order(tf.gather(scores, by_key)))
    return tf.gather(keys, order[: tf.maximum(tf.size(keys, tf.int64) - keeping, 0)])


def _host_devices(devices: Sequence[str] | None) -> list[str]:
    if devices is None:
        return _distribute.parameter_servers() or ["/device:CPU:0"]
    if not isinstance(devices, (list, tuple)) or not 1 <= len(devices) <= PARTS:
        raise ValueError(f"devices must be a list of 1 to {PARTS} names, not {devices!r}.")
    specs = [tf.DeviceSpec.from_string(getattr(device, "name", device)) for device in devices]
    for spec in specs:
        if spec.device_type not in ("CPU", None):
            raise ValueError(f"A dynamic table lives on the host, not on {spec.to_string()}.")
    return [spec.replace(device_type="CPU").to_string() for spec in specs]


def _ascending_order(integers: tf.Tensor) -> tf.Tensor:
    """Stable. `tf.argsort` negates its input, which overflows; inverting the bits does not."""
    return tf.math.top_k(tf.bitwise.invert(integers), tf.size(integers)).indices
