"""`DynamicEmbeddingOptimizer`."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import KeyedTable, concat, join_pairs, tf1
from tf_embeddingbag.compat.tfra._variable import Variable
from tf_embeddingbag.optimizers import from_keras

_v1 = tf.compat.v1.train


def DynamicEmbeddingOptimizer(
    optimizer: Any, bp_v2: bool = False, synchronous: bool = False
) -> Any:
    """Returns an optimizer that trains dynamic tables, and ordinary variables too.

    Args:
        optimizer: Any of `tf.compat.v1.train`, or one of Keras that `from_keras` converts.
        bp_v2: For the former, write back changes and not values, as `Variable.accum` does.
        synchronous: Must be false. It stands for Horovod; use a `tf.distribute` strategy.
    """
    if synchronous:
        raise ValueError("synchronous=True needs Horovod. Use a tf.distribute strategy instead.")
    if isinstance(optimizer, _Wrapper):
        return optimizer
    if not isinstance(optimizer, _v1.Optimizer):
        return from_keras(optimizer)
    if isinstance(
        optimizer, (_v1.SyncReplicasOptimizer, _v1.experimental.MixedPrecisionLossScaleOptimizer)
    ):
        raise TypeError(
            f"{type(optimizer).__name__} has no rule of its own. Wrap the one inside it."
        )
    return _Wrapper(optimizer, bp_v2)


class _Wrapper(tf1.WrappingOptimizer):
    """Gathers the rows and slots of a gradient's keys, steps on them, and writes them back."""

    def __init__(self, optimizer: Any, bp_v2: bool) -> None:
        super().__init__(optimizer)
        self._bp_v2 = bp_v2
        # For each table a variable of one row. The optimizer makes slots for it, which never change
        # and so hold the values at which a new key's slots start.
        self._models: dict[Variable, tf.Variable] = {}

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.compute_gradients(*args, **kwargs)

    def get_slot(self, var: Any, name: str) -> Any:
        return self._inner.get_slot(var, name)

    def get_slot_names(self) -> Any:
        return self._inner.get_slot_names()

    def variables(self) -> Any:
        return self._inner.variables()

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        ordinary, by_table = _separate(grads_and_vars)
        if not by_table:
            return self._inner.apply_gradients(ordinary, global_step, name)
        with tf.init_scope():
            variables = [variable for gradient, variable in ordinary if gradient is not None]
            self._make_slots([*variables, *map(self._model, by_table)])
        batches = [self._gather(table, slices) for table, slices in by_table.items()]

        own = {id(batch.rows): batch.slots for batch in batches}
        stepper = self._inner_with(
            lambda var, slot: own[id(var)][slot] if id(var) in own else self.get_slot(var, slot)
        )
        with tf.control_dependencies([op for batch in batches for op in batch.loading]):
            pairs = [*ordinary, *((batch.gradient, batch.rows) for batch in batches)]
            step = stepper.apply_gradients(pairs, name=name)
        with tf.control_dependencies([step]):
            writes = tf.group([batch.write_back() for batch in batches])
        if global_step is None:
            return writes
        with tf.control_dependencies([writes]):
            return tf.group(global_step.assign_add(1))

    def _model(self, table: Variable) -> tf.Variable:
        if table not in self._models:
            row = tf.zeros([1, table.dim], table.value_dtype)
            self._models[table] = tf.Variable(row, trainable=False, name=f"{table.name}/row")
        return self._models[table]

    def _gather(self, table: Variable, slices: list[tf.IndexedSlices]) -> "_Batch":
        merged = KeyedTable(table.storage).merge(concat(*slices))
        batch = _Batch(table, merged, self._bp_v2 or table.bp_v2)
        for name in self.get_slot_names():
            if (initial := self.get_slot(self._models[table], name)) is None:
                continue
            if (suffix := f"{self.get_name()}/{name}") not in table.slots:
                table.slots[suffix] = table.companion(suffix, table.dim, initial.dtype.base_dtype)
            batch.slots[name] = batch.load(table.slots[suffix], initial)
        return batch


class _Batch:
    """The rows of one step, in variables that last for that step alone."""

    def __init__(self, table: Variable, gradient: tf.IndexedSlices, accumulates: bool) -> None:
        self.gradient = tf.cast(gradient.values, table.value_dtype)
        self.loading: list[Any] = []
        self.slots: dict[str, tf.Variable] = {}
        self._keys, self._accumulates = gradient.indices, accumulates
        self._loaded: list[tuple[Variable, tf.Variable, tf.Tensor, tf.Tensor]] = []
        self.rows = self.load(table)

    def load(self, table: Variable, initial: tf.Variable | None = None) -> tf.Variable:
        values, exists = table.lookup(self._keys, return_exists=True)
        if initial is not None:
            values = tf.where(exists[:, None], values, initial)
        variable, assignment = tf1.temporary_variable(values)
        self.loading.append(assignment)
        self._loaded.append((table, variable, values, exists))
        return variable

    def write_back(self) -> list[Any]:
        return [
            table.accum(self._keys, before, variable.read_value(), exists)
            if self._accumulates
            else table.upsert(self._keys, variable.read_value())
            for table, variable, before, exists in self._loaded
        ]


def _separate(pairs: Iterable[Any]) -> tuple[list[Any], dict[Variable, list[tf.IndexedSlices]]]:
    """Returns the pairs of ordinary variables, and the gradients of each table."""
    ordinary = []
    by_table: dict[Variable, list[tf.IndexedSlices]] = {}
    pairs = list(pairs)
    joined = join_pairs([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
    for gradient, variable in zip(*joined, strict=True):
        if not isinstance(table := getattr(variable, "params", None), Variable):
            ordinary.append((gradient, variable))
        elif gradient is not None:
            slices = KeyedTable(table.storage).receive(gradient)
            by_table.setdefault(table, []).append(slices)
    return ordinary, by_table
