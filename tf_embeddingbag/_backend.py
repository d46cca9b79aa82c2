"""Chooses between the compiled ops and the portable path."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Protocol

import tensorflow as tf

from tf_embeddingbag import _native, _portable, _private_api
from tf_embeddingbag._bags import Bags, Ordering, SparseOrderer
from tf_embeddingbag._inputs import Table
from tf_embeddingbag._pooling import Pooling


class Backend(SparseOrderer, Protocol):
    """What the modules `_native` and `_portable` both offer."""

    def pool(self, table: Table, bags: Bags, pooling: Pooling) -> tf.Tensor: ...

    def order_segments(
        self, segment_ids: tf.Tensor, num_segments: tf.Tensor | None
    ) -> Ordering: ...


_requested = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Within this scope and thread, lookups and updates use stock TensorFlow ops only.

    `tf.function(jit_compile=True)` does this by itself. Use it for a graph that XLA will compile
    later, or that must load without this package. A `tf.function` that was traced earlier keeps
    the ops that it has.
    """
    token = _requested.set(True)
    try:
        yield
    finally:
        _requested.reset(token)


def portable_is_requested() -> bool:
    return _requested.get()


def needs_portable(table: Table) -> bool:
    return portable_is_requested() or _private_api.is_tracing_for_xla() or not _is_on_cpu(table)


def backend_for(table: Table) -> Backend:
    return _portable if needs_portable(table) else _native


def _is_on_cpu(table: Table) -> bool:
    if device_type := _device_type(table.device):
        return device_type == "CPU"
    return not tf.config.get_visible_devices("GPU")  # TensorFlow would prefer one.


@functools.cache
def _device_type(device: str) -> str | None:
    device_type: str | None = tf.DeviceSpec.from_string(device).device_type
    return device_type
