"""Chooses the backend for a call."""

import contextlib
import functools
import warnings
from collections.abc import Iterator

import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.compiled.backend import Compiled, CompiledOnGpu
from tf_embeddingbag._backends.serving.backend import Serving
from tf_embeddingbag._backends.serving.recipe import recipe
from tf_embeddingbag._backends.xla.backend import Xla, XlaOnCpu
from tf_embeddingbag._framework import tracing, xla_calls
from tf_embeddingbag._framework.library import has_cuda_kernels

_PORTABLE, _SERVING = Backend(), Serving()
_COMPILED, _COMPILED_ON_GPU = Compiled(), CompiledOnGpu()
_XLA, _XLA_ON_CPU = Xla(), XlaOnCpu()


def choose_backend(device: str) -> Backend:
    """For a table on this device, in the current scope."""
    if tracing.is_tracing_for_xla():
        return _XLA_ON_CPU if xla_calls.is_possible() else _XLA
    if portable_is_requested():
        return _SERVING if recipe.get() else _PORTABLE
    # TensorFlow prefers a GPU for what has not been placed.
    device_type = _device_type(device) or ("GPU" if _sees_gpu() else "CPU")
    if device_type == "CPU" or (device_type == "GPU" and has_cuda_kernels()):
        return _COMPILED if device_type == "CPU" else _COMPILED_ON_GPU
    if device_type == "GPU" and _sees_gpu():
        _warn_of_missing_kernels()
    return _PORTABLE


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Within this scope and thread, lookups and updates use stock TensorFlow ops only.

    Use it for a graph that XLA will compile later, or that must load without this package. A
    `tf.function` that was traced earlier keeps the ops that it has.
    """
    with xla_calls.wants_stock_ops.set_to(True):
        yield


def portable_is_requested() -> bool:
    return xla_calls.wants_stock_ops.get()


def allows_automatic_xla() -> bool:
    """For a model with our layers. Keras turns XLA on wherever there is a GPU, even a hidden one.

    On a GPU it bypasses our kernels, raises for no bad id, and cannot read a table on the host.
    """
    return portable_is_requested() or not tf.config.list_physical_devices("GPU")


class MayRefuseXla:
    """For a layer: `compile` asks before it turns XLA on."""

    def _suits_xla(self) -> bool:
        return True

    @property
    def supports_jit(self) -> bool:
        return self._allows_jit and self._suits_xla()

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._allows_jit = value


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
