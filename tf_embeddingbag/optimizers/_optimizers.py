"""The optimizers. Each takes the arguments of its Keras namesake, and a `seed`."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag.optimizers._base import Rule, SparseOptimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Ftrl", "RMSprop", "RowwiseAdagrad"]

_serializable = keras.saving.register_keras_serializable(package="tf_embeddingbag")


def _start(optimizer: Any) -> float:
    """An accumulator's first value, which Keras's initializer rounds to float32."""
    return float(np.float32(optimizer.initial_accumulator_value))


@_serializable
class SGD(SparseOptimizer, keras.optimizers.SGD):
    """`keras.optimizers.SGD`, with lazy updates for sparse gradients.

    Under momentum, a row coasts only in the steps that use it.
    """

    _needs_step_count = False

    def _rule(self) -> Rule:
        if self.momentum == 0:
            return Rule("sgd")
        return Rule("nesterov" if self.nesterov else "momentum", ["momentums"], [self.momentum])


@_serializable
class Adagrad(SparseOptimizer, keras.optimizers.Adagrad):
    """`keras.optimizers.Adagrad`, which visits only the rows that a sparse gradient names."""

    _needs_step_count = False

    def _rule(self) -> Rule:
        return Rule("adagrad", ["accumulators"], [self.epsilon], [_start(self)])


@_serializable
class RowwiseAdagrad(SparseOptimizer, keras.optimizers.Adagrad):
    """Adagrad with one accumulator for each row, which grows by the row's mean squared gradient.

    Its state is tiny beside the table. It takes the arguments of `keras.optimizers.Adagrad`. The
    rows of every variable lie along its first axis, so on a vector or a scalar it is Adagrad.
    """

    _needs_step_count = False

    def _slot_shape(self, name: str, shape: Any) -> Any:
        return shape[:1] if name == "accumulator" else shape

    def _rule(self) -> Rule:
        return Rule("rowwise_adagrad", ["accumulators"], [self.epsilon], [_start(self)])

    def _dense_rule(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        accumulator = self._slot(variable, "accumulators")
        gradient = tf.cast(gradient, accumulator.dtype)
        row_axes = list(range(1, len(variable.shape)))
        self.assign_add(accumulator, tf.reduce_mean(tf.square(gradient), row_axes))
        rates = tf.cast(learning_rate, gradient.dtype) / tf.sqrt(accumulator.value + self.epsilon)
        self.assign_sub(variable, rates[(..., *[None] * len(row_axes))] * gradient)


@_serializable
class Adam(SparseOptimizer, keras.optimizers.Adam):
    """`keras.optimizers.Adam`, with lazy updates for sparse gradients.

    A row and its moments change only in the steps that use it. Bias correction counts all steps.

    >>> table = tf.Variable([[1.0], [2.0]])
    >>> Adam(0.1).apply([tf.IndexedSlices(tf.ones([2, 1]), tf.constant([1, 1]))], [table])
    >>> [round(float(value), 3) for value in table[:, 0]]
    [1.0, 1.9]
    """

    def _rule(self) -> Rule:
        slots = ["momentums", "velocities", *(["velocity_hats"] if self.amsgrad else [])]
        return Rule(
            "amsgrad" if self.amsgrad else "adam", slots, [self.beta_1, self.beta_2, self.epsilon]
        )


@_serializable
class AdamW(Adam, keras.optimizers.AdamW):
    """`keras.optimizers.AdamW`, with lazy updates: a row decays only in the steps that use it."""


@_serializable
class RMSprop(SparseOptimizer, keras.optimizers.RMSprop):
    """`keras.optimizers.RMSprop`, with lazy updates: a row's averages wait while it is not used."""

    _needs_step_count = False

    def _rule(self) -> Rule:
        has_momentum = self.momentum > 0
        name = "rmsprop" + "_centered" * self.centered + "_momentum" * has_momentum
        others = ["momentums"] * has_momentum + ["average_gradients"] * self.centered
        return Rule(name, ["velocities", *others], [self.rho, self.momentum, self.epsilon])


@_serializable
class Ftrl(SparseOptimizer, keras.optimizers.Ftrl):
    """`keras.optimizers.Ftrl`, with lazy updates: a row keeps its first value until it is used.

    Its formula divides by the learning rate, so a step at a rate of zero changes nothing.
    """

    _needs_step_count = False

    def _dense_rule(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        step = functools.partial(super()._dense_rule, gradient, variable, learning_rate)
        tf.cond(tf.not_equal(learning_rate, 0), step, lambda: None)

    def _rule(self) -> Rule:
        settings = [
            self.learning_rate_power,
            self.l1_regularization_strength,
            self.l2_regularization_strength,
            self.l2_shrinkage_regularization_strength,
            self.beta,
        ]
        name = "ftrl" if self.learning_rate_power == -0.5 else "ftrl_any_power"
        return Rule(name, ["accumulators", "linears"], settings, [_start(self), 0.0])
