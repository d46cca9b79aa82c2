"""The rows that a target competes with, and how often each is expected among them."""

import contextlib
import dataclasses
import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._inputs.arguments import integer
from tf_embeddingbag._inputs.checks import Check, asserting, gated
from tf_embeddingbag._inputs.tensors import as_float64, require_dense
from tf_embeddingbag._tables.items import Items
from tf_embeddingbag._tables.table import Table


class Frequencies:
    """How often each row is a target, in any unit. Constant ones are summed once, not each step."""

    def __init__(self, counts: Any) -> None:
        varies = tf.is_symbolic_tensor(counts) or isinstance(counts, (tf.Variable, keras.Variable))
        with contextlib.nullcontext() if varies else tf.init_scope():
            counts = tf.convert_to_tensor(require_dense(counts, "frequencies"), None, tf.float64)
            if counts.shape.rank not in (1, None) or counts.dtype == tf.string:
                raise ValueError(
                    "frequencies must be a vector with a number for each row, not "
                    f"{counts.dtype.name} of shape {counts.shape}."
                )
            counts = tf.stop_gradient(as_float64(counts))
            total = tf.reduce_sum(counts)
            is_sound = tf.reduce_all(counts >= 0) & (total > 0) & (total < math.inf)
            text = "frequencies must be finite and not negative, and not all zero."
            if tf.executing_eagerly() and not is_sound:
                raise ValueError(text)
            with asserting(checks := [Check(is_sound, [text])]):
                self._counts = tf.identity(gated(counts, checks))
            self._sums = tf.cumsum(self._counts)

    def fit(self, table: Table) -> list[Check]:
        """Raises now if it can."""
        if table.has_negative_ids:
            raise ValueError(
                "frequencies go by the number of a row, which a dynamic table lacks. Leave them "
                "out: `sampled` then draws uniformly from the keys that it holds."
            )
        text = "frequencies must have a number for each row. The rows, and the frequencies:"
        rows, own = tf.get_static_value(table.count()), self._counts.shape[0]
        if rows is None or own is None:
            sizes = [table.count(), tf.size(self._counts, tf.int64)]
            return [Check(tf.equal(*sizes), [text, *sizes])]
        if rows != own:
            raise ValueError(f"{text} {rows}, {own}.")
        return []

    def draw(self, fractions: tf.Tensor) -> tf.Tensor:
        """A row for each number in [0, 1)."""
        return tf.searchsorted(self._sums, fractions * self._sums[-1], "right", tf.int64)

    def shares(self, ids: tf.Tensor) -> tf.Tensor:
        """Any share for an id that is no row."""
        last = tf.size(self._counts, tf.int64) - 1
        return tf.gather(self._counts, tf.clip_by_value(ids, 0, last)) / self._sums[-1]


class Rivals(NamedTuple):
    rows: tf.Tensor
    ids: tf.Tensor
    kept: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Negatives:
    """With neither `sampled` nor `in_batch`, all rows."""

    sampled: int | None = None
    in_batch: bool = False
    frequencies: Frequencies | None = None

    @classmethod
    def of(cls, sampled: Any, in_batch: bool, frequencies: Any) -> "Negatives":
        """Checks the arguments of a public function."""
        if frequencies is not None and sampled is None and not in_batch:
            raise ValueError(
                "frequencies correct for how negatives are drawn, and a softmax over all rows "
                "draws none. Pass sampled or in_batch too, or leave them out."
            )
        return cls(
            None if sampled is None else integer("sampled", sampled, high=tf.int32.max),
            bool(in_batch),
            None if frequencies is None else Frequencies(frequencies),
        )

    def choose(self, items: Items, targets: Rivals, seed: Any) -> tuple[Rivals, tf.Tensor]:
        """Returns them, and what to add to the score of each: -inf to leave it out."""
        table, count = items.table, items.table.count()
        if self.sampled is None and not self.in_batch:
            rivals = _read(items, table.ids_at(tf.range(count)))
            return rivals, _biases(rivals.kept, tf.zeros([], items.dtype))
        with asserting(checks := self.frequencies.fit(table) if self.frequencies else []):
            count = tf.identity(gated(count, checks))
        parts, draws = [], tf.constant(self.sampled or 0, tf.float64)
        if self.sampled:
            parts.append(_read(items, table.ids_at(self._draw(count, seed))))
        if self.in_batch:
            parts.append(targets)
            draws += tf.maximum(tf.reduce_sum(tf.cast(targets.kept, tf.float64)) - 1, 0)
        rivals = Rivals(*(tf.concat(own, axis=0) for own in zip(*parts, strict=True)))
        shares = 1 / tf.cast(tf.maximum(count, 1), tf.float64)
        expected = draws * (self.frequencies.shares(rivals.ids) if self.frequencies else shares)
        corrections = tf.cast(-tf.math.log(expected), items.dtype)
        return rivals, _biases(rivals.kept & (expected > 0), corrections)

    def _draw(self, count: tf.Tensor, seed: Any) -> tf.Tensor:
        """Places among `count`, with replacement."""
        fractions = _uniform([self.sampled], seed)
        places = tf.cast(fractions * tf.cast(count, tf.float64), tf.int64)
        return self.frequencies.draw(fractions) if self.frequencies else places


def _read(items: Items, ids: tf.Tensor) -> Rivals:
    """Being drawn is no sign that a key is in use, so it does not count as an occurrence."""
    items, kept = dataclasses.replace(items, table=items.table.uncounted()), items.are_items(ids)
    return Rivals(items.rows(ids, kept if items.paddings else None), ids, kept)


def _biases(kept: tf.Tensor, corrections: tf.Tensor) -> tf.Tensor:
    return tf.where(kept, corrections, tf.constant(-math.inf, corrections.dtype))


def _uniform(shape: list[Any], seed: Any) -> tf.Tensor:
    if seed is None:
        return tf.random.uniform(shape, dtype=tf.float64)
    if isinstance(seed, keras.random.SeedGenerator):
        seed = seed.next()
    elif not (tf.is_tensor(seed) or isinstance(seed, (keras.Variable, np.ndarray, list, tuple))):
        seed = integer("seed", seed, low=0)
    seed = tf.convert_to_tensor(seed, dtype_hint=tf.int64)
    if not seed.dtype.is_integer or seed.shape not in ([], [2]):
        raise ValueError(
            f"seed must be one integer or two, not {seed.dtype.name} of shape {seed.shape}."
        )
    pair = tf.broadcast_to(tf.cast(seed, tf.int64), [2])
    return tf.random.stateless_uniform(shape, pair, dtype=tf.float64)
