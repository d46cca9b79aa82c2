"""What the optimizers share: keeping a gradient sparse on its way through Keras's `apply`.

The `_backend_` methods, `_clip_gradients`, `_apply_weight_decay` and `_distributed_tf_update_step`
override private hooks of Keras's optimizer. Tests fail if one of them is no longer called.
"""

import contextlib
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag import _distribute, _private_api
from tf_embeddingbag._inputs import accumulator_dtype, shape_of
from tf_embeddingbag._library import on_host
from tf_embeddingbag.dynamic._anchor import Anchor, anchor_or_same
from tf_embeddingbag.optimizers import _dynamic, _fixed, _native, _portable, _slots
from tf_embeddingbag.optimizers._costs import CostWarnings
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
            with _slots.new_slot.set_to((variable, name)):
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
        if any(map(_is_sparse, grads)):
            self._refuse_own_assignment()
        prepared = []
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            clips = self.clipnorm or self.global_clipnorm or self.clipvalue
            if isinstance(variable, Anchor):
                gradient = _dynamic.conform(gradient, variable.storage)
                prepared.append(_dynamic.merge(gradient) if clips else gradient)
                continue
            self._cost_warnings.check(self, gradient, variable)
            if _is_sparse(gradient):
                gradient = _fixed.without_blanks(gradient, variable)
                if clips or self.gradient_accumulation_steps:
                    gradient = _fixed.merge(gradient, variable)
                if self.gradient_accumulation_steps:
                    rows = shape_of(_fixed.table_of(variable))[0]
                    gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, rows)
                    gradient = tf.ensure_shape(gradient, variable.shape)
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
            # A strategy runs each update in a scope of its own, a repeat must wait its turn, and a
            # subclass may give each table its own rate, or read what it has just written.
            is_distinct = len({id(variable) for _, variable in fixed}) == len(fixed)
            joins = is_distinct and not (
                tf.distribute.has_strategy() or self._overrides("update_step")
            )
            with _native.joining_updates() if joins else contextlib.nullcontext():
                super()._backend_update_step(*zip(*fixed, strict=True), rate)
        dynamic = [pair for pair in pairs if isinstance(pair[1], Anchor)]
        for gradient, anchor in self._all_reduce_sum_gradients(dynamic):
            if _distribute.is_first_local_replica():
                self.update_step(gradient, anchor, rate)

    def _distributed_tf_update_step(self, strategy: Any, pairs: list[Any], rate: Any) -> None:
        """As in Keras, weights decay whatever a subclass's `update_step` does."""
        if self._overrides("update_step"):
            for gradient, variable in (pair for pair in pairs if self._decays(pair[1])):
                strategy.extended.update(variable, self._decay, (gradient, rate), group=False)
        super()._distributed_tf_update_step(strategy, pairs, rate)

    def _decay(self, variable: tf.Variable, gradient: Any, learning_rate: Any) -> None:
        if _is_sparse(gradient):
            update = self._update(variable, learning_rate, Rule("sgd"), decays=True)
            _fixed.apply(update, with_values(gradient, tf.zeros_like(gradient.values)))
        else:
            rate, decay = (tf.cast(x, variable.dtype) for x in (learning_rate, self.weight_decay))
            self.assign_sub(variable, variable * decay * rate)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if isinstance(anchor := anchor_or_same(variable), Anchor):
            rule = self._rule(self._get_variable_index(anchor))
            update = self._update(anchor, learning_rate, rule, self._decays(anchor))
            gradient = _dynamic.conform(gradient, anchor.storage)
            initial = rule.initial_slots or [0.0] * len(rule.slots)
            _dynamic.apply(update, initial, anchor.storage, gradient)
        elif _is_sparse(gradient):
            _fixed.apply(self._own_update(variable, learning_rate), gradient)
        elif variable.dtype in (tf.float16, tf.bfloat16):
            self._dense_step_in_float32(gradient, variable, learning_rate)
        else:
            self._dense_step(gradient, variable, learning_rate)

    def _dense_step_in_float32(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Keras would work in 16 bits, in which Adam's 0.999 can be 1."""
        update = self._own_update(variable, learning_rate)
        if update.table.shape.rank == 0:
            _portable.apply_to_scalar(update, tf.cast(gradient, tf.float32))
        else:
            every_row = tf.IndexedSlices(gradient, tf.range(shape_of(update.table)[0]))
            _fixed.apply(update, every_row)

    def _dense_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        if self._decays_in_step(variable):
            self._decay(variable, gradient, learning_rate)
        self._dense_rule(gradient, variable, learning_rate)

    def _dense_rule(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate)

    def _own_update(self, variable: Any, learning_rate: Any) -> Update:
        rule = self._rule(self._get_variable_index(variable))
        return self._update(variable, learning_rate, rule, self._decays_in_step(variable))

    def _update(self, variable: Any, learning_rate: Any, rule: Rule, decays: bool) -> Update:
        table, index = _fixed.table_of(variable), self._get_variable_index(variable)
        rate = tf.convert_to_tensor(learning_rate, dtype_hint=tf.float64)
        is_rounded = table.dtype != accumulator_dtype(table.dtype)
        with on_host():
            return Update(
                rule.name,
                table,
                [slot.value for slot in rule.slots],
                as_float64(list(rule.settings)),
                rate if rate.dtype == tf.float32 else as_float64(rate),
                as_float64(self.weight_decay if decays else 0.0),
                tf.cast(self.iterations if self._needs_step_count or is_rounded else 0, tf.int64),
                seed=(self.seed + 0x9E3779B1 * index) % 2**31,  # XLA reads only 32 bits.
            )

    def _decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and self._use_weight_decay(variable)

    def _decays_in_step(self, variable: Any) -> bool:
        return self._decays(variable) and not self._overrides("update_step")

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(
            SparseOptimizer, method
        )

    def _refuse_own_assignment(self) -> None:
        for method in filter(self._overrides, ("assign", "assign_add", "assign_sub")):
            raise TypeError(
                f"{type(self).__name__} overrides {method}, which a lazy update does not call: it "
                "writes its rows in one op. Override update_step instead."
            )

    def assign(self, variable: Any, value: Any) -> None:
        super().assign(_with_rows(variable), value)

    def assign_add(self, variable: Any, value: Any) -> None:
        super().assign_add(_with_rows(variable), value)

    def assign_sub(self, variable: Any, value: Any) -> None:
        super().assign_sub(_with_rows(variable), value)


def _with_rows(variable: Any) -> Any:
    if isinstance(anchor := anchor_or_same(variable), Anchor):
        raise TypeError(
            f"The weight of the dynamic table {anchor.path} has no rows to assign. In update_step, "
            "change its gradient or its learning rate, and pass it on to super().update_step."
        )
    return variable


def _is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, tf.IndexedSlices)
