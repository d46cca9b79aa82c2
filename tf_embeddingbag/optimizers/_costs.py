"""Warns of the options that make a step's time follow the size of a table."""

import warnings
from typing import Any

import tensorflow as tf


class CostWarnings:
    """Warns once of each cause. Keras would track, and save, a bare set on the optimizer."""

    def __init__(self) -> None:
        self._causes: set[str] = set()

    def check(self, optimizer: Any, gradient: Any, variable: Any) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            if optimizer.gradient_accumulation_steps:
                self._warn("gradient_accumulation_steps", variable, makes_dense=True)
            if optimizer.use_ema:
                self._warn("use_ema", variable)
            if variable.constraint is not None:
                self._warn("A constraint", variable)
        elif getattr(variable, "regularizer", None) and variable.name == "embeddings":
            advice = " The layer's row_regularizer takes only the rows in use."
            self._warn("A regularizer", variable, makes_dense=True, advice=advice)

    def _warn(self, cause: str, variable: Any, makes_dense: bool = False, advice: str = "") -> None:
        if cause in self._causes:
            return
        self._causes.add(cause)
        table = getattr(variable, "path", variable.name)
        message = (
            f"{cause} touches every row of {table} at every step, so a step's time follows the "
            "size of the table and not that of the batch."
        )
        if makes_dense:
            message += " The gradient becomes dense, and gets Keras's own step, which is not lazy."
        warnings.warn(message + advice, stacklevel=2)
