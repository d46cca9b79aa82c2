"""The rules of kernels/core/rules.h in stock ops, under the same names."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

# New values for a row and then each of its slots.
_Rows = list[tf.Tensor]


def per_row(vector: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Shapes a vector so that it broadcasts along each of the rows."""
    return tf.reshape(vector, tf.concat([[-1], tf.ones_like(tf.shape(rows)[1:])], axis=0))


class Scalars(NamedTuple):
    """Those of a step. They are worked out in float64, and then cast to the type of the rows."""

    rate: tf.Tensor
    earlier_steps: tf.Tensor
    settings: list[tf.Tensor]
    dtype: tf.DType

    def cast(self, *scalars: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cast(scalar, self.dtype) for scalar in scalars]


def _sgd(step: Scalars, gradient: tf.Tensor, weights: tf.Tensor) -> _Rows:
    (rate,) = step.cast(step.rate)
    return [weights - rate * gradient]


def _momentum(
    step: Scalars,
    gradient: tf.Tensor,
    weights: tf.Tensor,
    velocity: tf.Tensor,
    nesterov: bool = False,
) -> _Rows:
    rate, momentum = step.cast(step.rate, *step.settings)
    velocity = velocity * momentum - gradient * rate
    return [weights + (velocity * momentum - gradient * rate if nesterov else velocity), velocity]


def _adagrad(step: Scalars, gradient: tf.Tensor, weights: tf.Tensor, squares: tf.Tensor) -> _Rows:
    rate, epsilon = step.cast(step.rate, *step.settings)
    squares += tf.square(gradient)
    return [weights - rate * gradient / tf.sqrt(squares + epsilon), squares]


def _rowwise(step: Scalars, gradient: tf.Tensor, weights: tf.Tensor, squares: tf.Tensor) -> _Rows:
    rate, epsilon = step.cast(step.rate, *step.settings)
    squares += tf.reduce_mean(tf.square(gradient), axis=list(range(1, gradient.shape.rank)))
    return [weights - per_row(rate / tf.sqrt(squares + epsilon), gradient) * gradient, squares]


def _adam(step: Scalars, gradient: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor) -> _Rows:
    beta_1, beta_2, epsilon = step.settings
    steps = tf.cast(step.earlier_steps + 1, tf.float64)
    rate = step.rate * tf.sqrt(1 - beta_2**steps) / (1 - beta_1**steps)
    rate, share_1, share_2, epsilon = step.cast(rate, 1 - beta_1, 1 - beta_2, epsilon)
    first = slots[0] + (gradient - slots[0]) * share_1
    second = slots[1] + (tf.square(gradient) - slots[1]) * share_2
    new_slots = [first, second, *(tf.maximum(peak, second) for peak in slots[2:])]
    return [weights - first * rate / (tf.sqrt(new_slots[-1]) + epsilon), *new_slots]


def _rmsprop(
    step: Scalars,
    gradient: tf.Tensor,
    weights: tf.Tensor,
    squares: tf.Tensor,
    *others: tf.Tensor,
    centered: bool = False,
) -> _Rows:
    rate, share, rho, momentum, epsilon = step.cast(step.rate, 1 - step.settings[0], *step.settings)
    variance = squares = rho * squares + share * tf.square(gradient)
    means = [rho * others[-1] + share * gradient] if centered else []
    if centered:
        variance = tf.nn.relu(variance - tf.square(means[0]))
    change = rate * gradient / tf.sqrt(variance + epsilon)
    velocities = [momentum * others[0] + change] if len(others) > centered else []
    return [weights - (velocities[0] if velocities else change), squares, *velocities, *means]


def _ftrl(
    step: Scalars, gradient: tf.Tensor, weights: tf.Tensor, squares: tf.Tensor, linear: tf.Tensor
) -> _Rows:
    rate, power, l1, l2, shrinkage, beta = step.cast(step.rate, *step.settings)
    old, before = (weights, squares, linear), squares**-power
    squares += tf.square(gradient)
    after = squares**-power
    linear += gradient + 2 * shrinkage * weights - (after - before) / rate * weights
    quadratic = after / rate + 2 * l2 + beta / rate
    new = ((tf.clip_by_value(linear, -l1, l1) - linear) / quadratic, squares, linear)
    return [tf.where(tf.equal(rate, 0), *pair) for pair in zip(old, new, strict=True)]


RULES: dict[str, Callable[..., _Rows]] = {
    "sgd": _sgd,
    "momentum": _momentum,
    "nesterov": functools.partial(_momentum, nesterov=True),
    "adagrad": _adagrad,
    "rowwise_adagrad": _rowwise,
    "adam": _adam,
    "amsgrad": _adam,
    "rmsprop": _rmsprop,
    "rmsprop_momentum": _rmsprop,
    "rmsprop_centered": functools.partial(_rmsprop, centered=True),
    "rmsprop_centered_momentum": functools.partial(_rmsprop, centered=True),
    "ftrl": _ftrl,
    "ftrl_any_power": _ftrl,
}
