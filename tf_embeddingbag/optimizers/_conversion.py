"""Turns Keras's optimizers into ours."""

from typing import Any

import keras

from tf_embeddingbag._framework import keras_optimizers
from tf_embeddingbag.optimizers import _optimizers, _slots
from tf_embeddingbag.optimizers._base import SparseOptimizer
from tf_embeddingbag.optimizers._generic import made_lazy
from tf_embeddingbag.optimizers._loss_scale import LossScaleOptimizer

# By exact class: a subclass may have another rule.
_COUNTERPARTS = {
    getattr(keras.optimizers, name): getattr(_optimizers, name)
    for name in _optimizers.__all__
    if hasattr(keras.optimizers, name)
}


def from_keras(optimizer: Any) -> keras.optimizers.Optimizer:
    """Returns the counterpart of a Keras optimizer, with its settings and a copy of its state.

    >>> type(from_keras("adam")) is _optimizers.Adam
    True

    Args:
        optimizer: Any that treats each element by itself, by instance or by name, or a
            `LossScaleOptimizer` around one. One of this package's is returned as it is. Those
            with a namesake here get its kernels; the others run their own step on the rows in use.

    Raises:
        TypeError: Its step on a row depends on the other rows, as in `Lamb` and `Adafactor`.
    """
    source = keras.optimizers.get(optimizer)
    if isinstance(source, (SparseOptimizer, LossScaleOptimizer)):
        return source
    result = _with_same_settings(source)
    if source.built:
        result.build(keras_optimizers.variables_trained_by(source))
        for ours, theirs in zip(result.variables, source.variables, strict=True):
            ours.assign(keras.ops.cast(theirs, ours.dtype))
    return result


def _with_same_settings(source: Any) -> keras.optimizers.Optimizer:
    if type(source) is keras.optimizers.LossScaleOptimizer:
        inner = _with_same_settings(source.inner_optimizer)
        return LossScaleOptimizer(
            inner, source.initial_scale, source.dynamic_growth_steps, source.name
        )
    if len(_slots.with_inner(source)) > 1:
        raise TypeError(
            f"{type(source).__name__} has no rule of its own. Convert the optimizers within it."
        )
    if type(source) in _COUNTERPARTS:
        return keras_optimizers.rebuilt_as(_COUNTERPARTS[type(source)], source)
    return made_lazy(source)
