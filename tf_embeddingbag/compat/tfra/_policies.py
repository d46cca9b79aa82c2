"""Which keys `Variable.restrict` keeps."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag.compat._core import integer, lowest_keys
from tf_embeddingbag.compat.tfra._variable import Variable


class RestrictPolicy:
    """The base of policies. Training calls `apply_update` with the ids of each lookup."""

    def __init__(self, var: Variable) -> None:
        self.var = var

    def apply_update(self, ids: Any) -> Any:
        raise NotImplementedError

    def apply_restriction(self, num_reserved: int, **kwargs: Any) -> Any:
        raise NotImplementedError


class _ScoringPolicy(RestrictPolicy):
    """Keeps the keys with the highest score in `status`. Of a tie, the larger key stays."""

    def __init__(self, var: Variable) -> None:
        super().__init__(var)
        self.status = var.companion("status", 1, tf.float64)

    def apply_restriction(self, num_reserved: int, trigger: int | None = None) -> Any:  # type: ignore[override]
        """Acts only if the table has more than `trigger` keys."""
        num_reserved = integer("num_reserved", num_reserved, 0)
        trigger = num_reserved if trigger is None else integer("trigger", trigger, 0)

        def restrict() -> tf.Tensor:
            keys, scored = (
                table.storage.export(with_values=False)[0] for table in (self.var, self.status)
            )
            # The bits of a positive double are in the order of its value.
            scores = tf.bitcast(self.status.lookup(keys)[:, 0], tf.int64)
            strays = tf.boolean_mask(scored, ~self.var.lookup(scored, return_exists=True)[1])
            removed = tf.concat([lowest_keys(keys, scores, num_reserved), strays], axis=0)
            with tf.control_dependencies([self.var.remove(removed), self.status.remove(removed)]):
                return tf.constant(True)

        return tf.group(tf.cond(self.var.size() > trigger, restrict, lambda: tf.constant(False)))

    def _keys(self, ids: Any) -> tf.Tensor:
        return tf.reshape(self.var.storage.dense_keys(ids), [-1])


class TimestampRestrictPolicy(_ScoringPolicy):
    """Keeps the keys that were trained last."""

    def apply_update(self, ids: Any) -> Any:
        keys = self._keys(ids)
        return self.status.upsert(keys, tf.fill([tf.size(keys), 1], tf.timestamp()))


class FrequencyRestrictPolicy(_ScoringPolicy):
    """Keeps the keys that occurred most often in training."""

    def apply_update(self, ids: Any) -> Any:
        keys, _, counts = tf.unique_with_counts(self._keys(ids))
        totals = self.status.lookup(keys) + tf.cast(counts, tf.float64)[:, None]
        return self.status.upsert(keys, totals)
