"""Makes any elementwise Keras optimizer lazy: its own step runs on the rows that are in use."""

import functools
import math
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.portable.rules import Scalars
from tf_embeddingbag._framework import keras_optimizers
from tf_embeddingbag._framework.scoped import outside_all_scopes
from tf_embeddingbag._framework.tf_variables import bare_variable
from tf_embeddingbag.optimizers._base import Rule, SparseOptimizer
from tf_embeddingbag.optimizers._rows import Rows

# All of the subclasses are stored under this one name. Their configs say which it was.
_serializable = keras.saving.register_keras_serializable("tf_embeddingbag", "Lazy")
# A trial is of the rule alone. Every optimizer shares these options, which come before it.
_PLAIN: dict[str, Any] = {"learning_rate": 0.1, "use_ema": False, "loss_scale_factor": None}
_PLAIN |= dict.fromkeys(["clipnorm", "clipvalue", "global_clipnorm", "gradient_accumulation_steps"])
_TRIAL_STEPS = 3


@_serializable
class Lazy(SparseOptimizer):
    """Each subclass has a stock optimizer for its other base."""

    _needs_step_count = False
    _stock: Any
    # Where each of the optimizer's lists of slots starts. NaN stands for the weights.
    _first_slots: dict[str, float]

    def __init__(self, *args: Any, stock: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def _rule(self) -> Rule:
        name = "lazy_" + re.sub(r"\W", "", self._stock.__name__.lower(), flags=re.ASCII)[:19]
        slots = self._first_slots
        return Rule(name, list(slots), (), list(slots.values()), self._formula_for)

    def _formula_for(self, variable: Any) -> Any:
        def formula(step: Scalars, gradient: tf.Tensor, *old: tf.Tensor) -> list[tf.Tensor]:
            weights = Rows(old[0], bare_variable(variable).name)
            slots = {
                name: Rows(own, name) for name, own in zip(self._first_slots, old[1:], strict=True)
            }
            stand_in = keras_optimizers.stand_in_for(self, variable, slots)
            self._stock.update_step(stand_in, gradient, weights, *step.cast(step.rate))
            return [rows.tensor for rows in (weights, *slots.values())]

        return formula

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle cannot name a class that is made when it is needed."""
        unpickle, arguments = super().__reduce__()
        return getattr(Lazy, unpickle.__name__), arguments

    def get_config(self) -> dict[str, Any]:
        stock = {
            "module": self._stock.__module__.partition(".src.")[0],
            "class_name": self._stock.__name__,
            "registered_name": keras.saving.get_registered_name(self._stock),
        }
        if stock["module"] == "keras":
            stock["module"] = "keras.optimizers"
        return {**super().get_config(), "stock": stock}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Lazy":
        own = {name: value for name, value in config.items() if name not in ("stock", "seed")}
        stock = {**config["stock"], "config": own}
        source = keras.saving.deserialize_keras_object(stock, custom_objects)
        return made_lazy(source, seed=config["seed"])


def made_lazy(source: keras.Optimizer, **options: Any) -> Lazy:
    """With its settings, once a trial has shown that it gives the numbers of `source`."""
    try:
        first_slots = outside_all_scopes(functools.partial(_trial, source))
    except Exception as error:  # The user's own code may raise anything.
        raise TypeError(
            f"{type(source).__name__} cannot be made lazy: {error} Train the tables with one of "
            "tf_embeddingbag.optimizers, and keep this one for the other weights."
        ) from error
    return _rebuilt(source, first_slots, **options)


def _rebuilt(source: keras.Optimizer, first_slots: dict[str, float], **changes: Any) -> Lazy:
    stock: type = type(source)
    result: Lazy = keras_optimizers.rebuilt_as(_lazy_class(stock), source, **changes)
    object.__setattr__(result, "_first_slots", first_slots)  # Past Keras, which would track a dict.
    return result


@functools.cache
def _lazy_class(stock: type) -> Any:
    kind = keras_optimizers.subclass_of(Lazy, stock, f"Lazy{stock.__name__}")
    kind._stock = stock
    return _serializable(kind)


def _trial(source: keras.Optimizer) -> dict[str, float]:
    """Steps on a matrix, and lazily on two parts of it. Returns where the slots start."""
    rng = np.random.default_rng(0)
    rows = rng.uniform(1, 2, [6, 4]).astype(np.float32)
    whole = keras.Variable(rows, dtype="float32", name="kernel")
    padded = (np.pad(own, [[0, 1], [0, 0]]) for own in np.split(rows, [2]))  # A row out of use.
    parts = [keras.Variable(own, dtype="float32", name="kernel") for own in padded]
    stock = keras_optimizers.rebuilt_as(type(source), source, **_PLAIN)
    stock.build([whole])
    slots = keras_optimizers.slots_of(stock, whole)
    first_slots = {name: _first_value(np.asarray(slot), rows) for name, slot in slots.items()}
    lazy = _rebuilt(source, first_slots, **_PLAIN)
    lazy.build(parts)

    @tf.function(autograph=False)
    def step_lazily(gradient: tf.Tensor) -> None:
        shares = tf.split(gradient, [2, 4])
        lazy.apply([tf.IndexedSlices(own, tf.range(own.shape[0])) for own in shares], parts)

    for gradient in tf.constant(rng.normal(size=[_TRIAL_STEPS, 6, 4]) * rows**4, tf.float32):
        stock.apply([gradient], [whole])
        try:
            step_lazily(gradient)
        except Exception as error:
            raise ValueError("its step does not run on some rows of a table alone.") from error
    found = np.concatenate([part.numpy()[:-1] for part in parts])
    if not np.allclose(found - rows, whole.numpy() - rows, 1e-3, 1e-6):
        raise ValueError(
            "its step on a row depends on the other rows, on chance, or on state that is no slot."
        )
    return first_slots


def _first_value(slot: Any, weights: Any) -> float:
    if slot.shape != weights.shape:
        raise ValueError("it keeps state that is not one number for each element.")
    if np.array_equal(slot, weights):
        return math.nan
    if np.ptp(slot) != 0:
        raise ValueError("its state starts neither from a constant nor from the weights.")
    return float(slot.flat[0])
