"""Chooses between the compiled ops and the portable path."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Protocol

import tensorflow as tf

from tf_embeddingbag import _native, _portable, _private_api
from tf_embeddingbag._bags import Bags, Ordering, SparseOrderer
from tf_embeddingbag._inputs import Table
from tf_embeddingbag._library import has_cuda_kernels
from tf_embeddingbag._pooling import Pooling
from tf_embeddingbag._scoped import Scoped


class Backend(SparseOrderer, Protocol):
    """What the modules `_native` and `_portable` both offer."""

    def pool(self, table: Table, bags: Bags, pooling: Pooling) -> tf.Tensor: ...

    def order_segments(
        self, segment_ids: tf.Tensor, num_segments: tf.Tensor | None
    ) -> Ordering: ...


_requested = Scoped(False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Within this scope and thread, lookups and updates use stock TensorFlow ops only.

    `tf.function(jit_compile=True)` does this by itself. Use it for a graph that XLA will compile
    later, or that must load without this package. A `tf.function` that was traced earlier keeps
    the ops that it has.
    """
    with _requested.set_to(True):
        yield


def portable_is_requested() -> bool:
    return _requested.get()


def needs_portable(table: Table) -> bool:
    return portable_is_requested() or _private_api.is_tracing_for_xla() or not _has_kernels(table)


def backend_for(table: Table) -> Backend:
    return _portable if needs_portable(table) else _native


def prefers_kernels_to_xla() -> bool:
    """Keras turns XLA on wherever it sees a GPU, and XLA would bypass the CUDA kernels."""
    return has_cuda_kernels() and _sees_gpu() and not portable_is_requested()


def _has_kernels(table: Table) -> bool:
    # TensorFlow prefers a GPU for what has not been placed.
    device_type = _device_type(table.device) or ("GPU" if _sees_gpu() else "CPU")
    if device_type == "GPU" and not has_cuda_kernels() and _sees_gpu():
        _warn_of_missing_kernels()
    return device_type == "CPU" or (device_type == "GPU" and has_cuda_kernels())


def _sees_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@functools.cache
def _warn_of_missing_kernels() -> None:
    warnings.warn(
        "tf_embeddingbag was built without CUDA, so tables on a GPU get stock TensorFlow ops, "
        "which are slower and need more memory. To build its GPU kernels, install it again with "
        "TF_EMBEDDINGBAG_CUDA=1 in the environment.",
        stacklevel=2,
    )


@functools.cache
def _device_type(device: str) -> str | None:
    device_type: str | None = tf.DeviceSpec.from_string(device).device_type
    return device_type
