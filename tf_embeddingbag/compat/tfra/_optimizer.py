"""`DynamicEmbeddingOptimizer`."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import tf1
from tf_embeddingbag.compat.tfra._steps import Stepper, trains_a_table
from tf_embeddingbag.optimizers import from_keras

_v1 = tf.compat.v1.train
_V1_WRAPPERS = (_v1.SyncReplicasOptimizer, _v1.experimental.MixedPrecisionLossScaleOptimizer)


def DynamicEmbeddingOptimizer(
    optimizer: Any, bp_v2: bool = False, synchronous: bool = False
) -> Any:
    """Returns an optimizer that trains dynamic tables, and ordinary variables too.

    Args:
        optimizer: Any of `tf.compat.v1.train` or of `tf_keras.optimizers.legacy`, or one of Keras 3
            that `from_keras` converts. A legacy one is changed in place.
        bp_v2: For the first two, write back changes and not values, as `Variable.accum` does.
        synchronous: Must be false. It stands for Horovod; use a `tf.distribute` strategy.
    """
    if synchronous:
        raise ValueError("synchronous=True needs Horovod. Use a tf.distribute strategy instead.")
    if isinstance(optimizer, _Wrapper):
        return optimizer
    is_legacy = tf1.is_legacy_optimizer(optimizer)
    if isinstance(optimizer, _V1_WRAPPERS) or (is_legacy and hasattr(optimizer, "inner_optimizer")):
        raise TypeError(
            f"{type(optimizer).__name__} has no rule of its own. Wrap the one inside it."
        )
    if isinstance(optimizer, _v1.Optimizer):
        return _Wrapper(optimizer, bp_v2)
    if is_legacy:
        return _adapted(optimizer, bp_v2)
    if any(kind.__module__.startswith("tf_keras.") for kind in type(optimizer).__mro__):
        raise TypeError(
            "Of tf_keras's optimizers only the legacy ones train a dynamic table, and this "
            f"{type(optimizer).__name__} is not. Take it from tf_keras.optimizers.legacy, or from "
            "keras.optimizers."
        )
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise TypeError(
            "Keras 3's optimizers do not run in a TF 1 graph. Take one of tf.compat.v1.train or "
            "of tf_keras.optimizers.legacy."
        )
    return from_keras(optimizer)


def _adapted(optimizer: Any, bp_v2: bool) -> Any:
    """In place, since its users also read and set its hyperparameters, and save it."""
    if "apply_gradients" not in vars(optimizer):
        stepper = Stepper(optimizer, bp_v2)
        optimizer.apply_gradients, optimizer.get_slot = stepper.apply_gradients, stepper.get_slot
    return optimizer


class _Wrapper(tf1.WrappingOptimizer):
    """For an optimizer of `tf.compat.v1.train`."""

    def __init__(self, optimizer: Any, bp_v2: bool) -> None:
        super().__init__(optimizer)
        self._stepper = Stepper(optimizer, bp_v2)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.compute_gradients(*args, **kwargs)

    def get_slot(self, var: Any, name: str) -> Any:
        return self._stepper.get_slot(var, name)

    def get_slot_names(self) -> Any:
        return self._inner.get_slot_names()

    def variables(self) -> Any:
        return self._inner.variables()

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = list(grads_and_vars)
        if not trains_a_table(pairs):
            return self._inner.apply_gradients(pairs, global_step, name)
        step = self._stepper.apply_gradients(pairs, name=name)
        if global_step is None:
            return step
        with tf.control_dependencies([step]):
            return tf.group(global_step.assign_add(1))
