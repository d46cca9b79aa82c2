"""What the optimizers share: keeping a gradient sparse on its way through Keras's `apply`.

The `_backend_` methods, `_clip_gradients` and `_apply_weight_decay` override private hooks of
Keras's optimizer. Tests fail if one of them is no longer called.
"""

import contextlib
import numbers
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _distribute, _private_api
from tf_embeddingbag._backend import needs_portable
from tf_embeddingbag._inputs import accumulator_dtype, as_ids, as_table, shape_of
from tf_embeddingbag._library import on_host
from tf_embeddingbag.dynamic._anchor import Anchor, anchor_or_same
from tf_embeddingbag.optimizers import _dynamic, _native, _portable
from tf_embeddingbag.optimizers._costs import CostWarnings
from tf_embeddingbag.optimizers._loss_scale import LossScaleOptimizer
from tf_embeddingbag.optimizers._update import (
    Rule,
    Update,
    as_float64,
    values_of,
    widen,
    with_values,
)


class _ScalableSlices(tf.IndexedSlices):
    """Keras divides each gradient by `loss_scale_factor`, which plain slices do not allow."""

    def __truediv__(self, scale: Any) -> tf.IndexedSlices:
        return with_values(self, self.values / tf.cast(scale, self.dtype))


class SparseOptimizer(keras.optimizers.Optimizer):
    """Goes before a Keras optimizer among the bases of a class, which then defines `_rule`."""

    trains_dynamic_tables = True
    # Reading the count is a fair part of a small step's time, so a rule without it can say so.
    _needs_step_count = True

    def __init__(self, *args: Any, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**31:
            raise ValueError(f"seed must be an integer in [0, 2**31), not {seed!r}.")
        self.seed: int = int(seed)
        self._cost_warnings: CostWarnings = CostWarnings()
        _private_api.count_steps_in_place(self)

    def _rule(self, index: int) -> Rule:
        """The rule for the variable with this index."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}

    def build(self, variables: Sequence[Any]) -> None:
        variables = [anchor_or_same(variable) for variable in variables]
        for anchor in (variable for variable in variables if isinstance(variable, Anchor)):
            for option in ("use_ema", "gradient_accumulation_steps"):
                if getattr(self, option):
                    raise ValueError(
                        f"{option} needs a second copy of every row, so it cannot be used on the "
                        f"dynamic table {anchor.path}."
                    )
            # The wrapper that compile() adds would index a dense gradient with the keys.
            wrapper = _private_api.calling_instance(keras.optimizers.LossScaleOptimizer)
            if type(wrapper) is keras.optimizers.LossScaleOptimizer:
                object.__setattr__(wrapper, "__class__", LossScaleOptimizer)
        super().build(variables)

    def add_variable_from_reference(
        self, reference_variable: Any, name: str | None = None, initializer: Any = "zeros"
    ) -> keras.Variable:
        """Slots are at least float32. The moving average is not one: it replaces the variable."""
        if name == "average":
            return super().add_variable_from_reference(reference_variable, name, initializer)
        variable, name = reference_variable, name or "var"
        path = getattr(variable, "path", variable.name).replace("/", "_").replace(":", "_")
        table = variable.value if isinstance(variable, keras.Variable) else variable
        # Keras leaves any function to make a variable, and a colocation would stay behind.
        with tf.init_scope(), self._distribution_strategy.extended.colocate_vars_with(table):
            dtype = accumulator_dtype(table.dtype).name
            shape = self._slot_shape(name, variable.shape)
            return self.add_variable(shape, initializer, dtype, name=f"{path}_{name}")

    def _slot_shape(self, name: str, shape: Any) -> Any:
        return shape

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        grads, trainable_variables = _dynamic.join_pairs(grads, trainable_variables)
        grads = [widen(gradient) for gradient in grads]
        if self.loss_scale_factor is not None:
            grads = [
                _ScalableSlices(g.values, g.indices, g.dense_shape) if _is_sparse(g) else g
                for g in grads
            ]
        super().apply(grads, trainable_variables)

    def _backend_apply_gradients(self, grads: list[Any], trainable_variables: list[Any]) -> None:
        prepared = []
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            clips = self.clipnorm or self.global_clipnorm or self.clipvalue
            if isinstance(variable, Anchor):
                gradient = _dynamic.conform(gradient, variable.storage, variable.path)
                prepared.append(_dynamic.merge(gradient) if clips else gradient)
                continue
            self._cost_warnings.check(self, gradient, variable)
            if _is_sparse(gradient) and (clips or self.gradient_accumulation_steps):
                table = as_table(variable, "A variable with a sparse gradient")
                shape = shape_of(table)
                gradient = _backend(table).merge(_conform(gradient, table), shape[0])
                if self.gradient_accumulation_steps:
                    gradient = tf.math.unsorted_segment_sum(
                        gradient.values, gradient.indices, shape[0]
                    )
                    gradient = tf.ensure_shape(gradient, table.shape)
            prepared.append(gradient)
        super()._backend_apply_gradients(prepared, trainable_variables)

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        """Merged slices have the norm and the elements of the dense gradient."""
        clipped = super()._clip_gradients([values_of(gradient) for gradient in grads])
        return [with_values(*pair) for pair in zip(grads, clipped, strict=True)]

    def _apply_weight_decay(self, variables: list[Any]) -> None:
        """Left to `update_step`, which knows the rows."""

    def _backend_update_step(self, grads: list[Any], variables: list[Any], rate: Any) -> None:
        """Keras would update a dynamic table once for each mirror, and on its anchor's device."""
        pairs = list(zip(grads, variables, strict=True))
        if fixed := [pair for pair in pairs if not isinstance(pair[1], Anchor)]:
            # A strategy runs each update in a scope of its own, and a repeat must wait its turn.
            is_distinct = len({id(variable) for _, variable in fixed}) == len(fixed)
            joins = is_distinct and not tf.distribute.has_strategy()
            with _native.joining_updates() if joins else contextlib.nullcontext():
                super()._backend_update_step(*zip(*fixed, strict=True), rate)
        dynamic = [pair for pair in pairs if isinstance(pair[1], Anchor)]
        for gradient, anchor in self._all_reduce_sum_gradients(dynamic):
            if _distribute.is_first_local_replica():
                rule = self._rule(self._get_variable_index(anchor))
                initial = rule.initial_slots or [0.0] * len(rule.slots)
                _dynamic.apply(self._update(anchor, rate), initial, anchor.storage, gradient)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if _is_sparse(gradient):
            update = self._update(variable, learning_rate)
            _backend(update.table).apply(update, _conform(gradient, update.table))
        elif variable.dtype in (tf.float16, tf.bfloat16):
            self._dense_step_in_float32(gradient, variable, learning_rate)
        else:
            self._dense_step(gradient, variable, learning_rate)

    def _dense_step_in_float32(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Keras would work in 16 bits, in which Adam's 0.999 can be 1."""
        update = self._update(variable, learning_rate)
        if update.table.shape.rank == 0:
            _portable.apply_to_scalar(update, tf.cast(gradient, tf.float32))
        else:
            every_row = tf.IndexedSlices(gradient, tf.range(shape_of(update.table)[0]))
            _backend(update.table).apply(update, _conform(every_row, update.table))

    def _dense_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        if self._decays(variable):
            rate, decay = (tf.cast(x, variable.dtype) for x in (learning_rate, self.weight_decay))
            self.assign_sub(variable, variable * decay * rate)
        self._dense_rule(gradient, variable, learning_rate)

    def _dense_rule(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate)

    def _update(self, variable: Any, learning_rate: Any) -> Update:
        table = as_table(variable, "A variable with a sparse gradient")
        index = self._get_variable_index(variable)
        rule = self._rule(index)
        rate = tf.convert_to_tensor(learning_rate, dtype_hint=tf.float64)
        is_rounded = table.dtype != accumulator_dtype(table.dtype)
        with on_host():
            return Update(
                rule.name,
                table,
                [slot.value for slot in rule.slots],
                as_float64(list(rule.settings)),
                rate if rate.dtype == tf.float32 else as_float64(rate),
                as_float64(self.weight_decay if self._decays(variable) else 0.0),
                tf.cast(self.iterations if self._needs_step_count or is_rounded else 0, tf.int64),
                seed=(self.seed + 0x9E3779B1 * index) % 2**31,  # XLA reads only 32 bits.
            )

    def _decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and self._use_weight_decay(variable)

    def __setattr__(self, name: str, value: Any) -> None:
        # Setting this is the only sign that Keras's wrapper gives. MultiOptimizer sets it too.
        if name == "loss_scale_factor":
            wrapper = _private_api.calling_instance(keras.optimizers.LossScaleOptimizer)
            if wrapper is not None and not isinstance(wrapper, LossScaleOptimizer):
                warnings.warn(
                    "Keras's LossScaleOptimizer, which compile() adds under mixed_float16, works "
                    "over the whole table at every step, and can miss an overflow in a sparse "
                    "gradient. Wrap this optimizer in "
                    "tf_embeddingbag.optimizers.LossScaleOptimizer instead.",
                    stacklevel=2,
                )
        super().__setattr__(name, value)


def _is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, tf.IndexedSlices)


def _backend(table: tf.Variable) -> ModuleType:
    return _portable if needs_portable(table) else _native


def _conform(gradient: tf.IndexedSlices, table: tf.Variable) -> tf.IndexedSlices:
    """Gives the slices the types that the backends take."""
    dtype = accumulator_dtype(table.dtype)
    values = tf.cast(tf.convert_to_tensor(gradient.values, dtype_hint=dtype), dtype)
    return tf.IndexedSlices(values, as_ids(gradient.indices), gradient.dense_shape)
