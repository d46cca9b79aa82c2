"""A step on dynamic tables by an optimizer that knows only ordinary variables."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import KeyedTable, concat, join_pairs, tf1
from tf_embeddingbag.compat.tfra._variable import Variable


class Slot(tf1.Trackable):
    """What `get_slot` gives for a trainable. `params` is the table that holds the slot.

    A checkpoint that asks for it finds nothing to save here, since the variable saves its slots.
    """

    def __init__(self, params: Variable) -> None:
        self.params = params


class Stepper:
    """Gathers the rows and slots of a gradient's keys, steps on them, and writes them back."""

    def __init__(self, optimizer: Any, bp_v2: bool) -> None:
        self._rule, self._bp_v2 = tf1.Rule(optimizer), bp_v2
        # For each table a variable of one row. The optimizer makes slots for it, which never change
        # and so hold the values at which a new key's slots start.
        self._models: dict[Variable, tf.Variable] = {}

    def get_slot(self, var: Any, slot_name: str) -> Any:
        # A checkpoint asks about every object that it holds, and layers have `params` too.
        if not isinstance(var, tf.Variable) or (table := _table_of(var)) not in self._models:
            return self._rule.slot(var, slot_name)
        initial = self._rule.slot(self._models[table], slot_name)
        return None if initial is None else Slot(self._slot_table(table, slot_name, initial))

    @tf.autograph.experimental.do_not_convert
    def apply_gradients(self, grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        """The other arguments are the optimizer's own."""
        ordinary, by_table = _separate(grads_and_vars)
        if not by_table:
            return self._rule.apply(ordinary, *args, **kwargs)
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            raise TypeError(
                f"{self._rule.name} cannot train a dynamic table in several replicas. Take an "
                "optimizer of tf_embeddingbag.optimizers."
            )
        with tf.init_scope():
            variables = [variable for gradient, variable in ordinary if gradient is not None]
            self._rule.make_slots([*variables, *map(self._model, by_table)])
        batches = [self._gather(table, slices) for table, slices in by_table.items()]

        rule = self._rule.with_slots({id(batch.rows): batch.slots for batch in batches})
        with tf.control_dependencies([op for batch in batches for op in batch.loading]):
            pairs = [*ordinary, *((batch.gradient, batch.rows) for batch in batches)]
            step = rule.apply(pairs, *args, **kwargs)
        with tf.control_dependencies([step]):
            return tf.group([batch.write_back() for batch in batches])

    def _model(self, table: Variable) -> tf.Variable:
        if table not in self._models:
            row = tf.zeros([1, table.dim], table.value_dtype)
            self._models[table] = tf.Variable(row, trainable=False, name=f"{table.name}/row")
        return self._models[table]

    def _slot_table(self, table: Variable, name: str, initial: tf.Variable) -> Variable:
        if (suffix := f"{self._rule.name}/{name}") not in table.slots:
            with tf.init_scope():
                row = tf.get_static_value(
                    initial.read_value() if tf.executing_eagerly() else initial.initial_value
                )
            table.slots[suffix] = table.companion(suffix, table.dim, initial.dtype.base_dtype, row)
        return table.slots[suffix]

    def _gather(self, table: Variable, slices: list[tf.IndexedSlices]) -> "_Batch":
        merged = KeyedTable(table.storage).merge(concat(*slices))
        batch = _Batch(table, merged, self._bp_v2 or table.bp_v2)
        for name, initial in self._rule.slots(self._models[table]).items():
            batch.slots[name] = batch.load(self._slot_table(table, name, initial), initial)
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


def trains_a_table(pairs: list[Any]) -> bool:
    return any(own is not None and _table_of(variable) is not None for own, variable in pairs)


def _separate(pairs: Iterable[Any]) -> tuple[list[Any], dict[Variable, list[tf.IndexedSlices]]]:
    """Returns the pairs of ordinary variables, and the gradients of each table."""
    ordinary = []
    by_table: dict[Variable, list[tf.IndexedSlices]] = {}
    pairs = list(pairs)
    joined = join_pairs([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
    for gradient, variable in zip(*joined, strict=True):
        if (table := _table_of(variable)) is None:
            ordinary.append((gradient, variable))
        elif gradient is not None:
            slices = KeyedTable(table.storage).receive(gradient)
            by_table.setdefault(table, []).append(slices)
    return ordinary, by_table


def _table_of(trainable: Any) -> Variable | None:
    table = getattr(trainable, "params", None)
    return table if isinstance(table, Variable) else None
