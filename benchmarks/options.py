"""What an option of a table or an optimizer adds to a `fit` step on zipf's bags."""

import statistics
import time
from typing import Any, NamedTuple

import keras
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import report, workloads

_STEPS = 10


class Variant(NamedTuple):
    name: str
    optimizer: str
    options: dict[str, Any]


# The first of each group is what the others are compared with.
_GROUPS = [
    [
        Variant(f"{name}{f', {label}' if label else ''}", name, {"row_regularizer": regularizer})
        for label, regularizer in (
            ("", None),
            ("`row_regularizer` of L2", "l2"),
            ("`row_regularizer` of a function", lambda rows: 0.01 * tf.reduce_sum(tf.square(rows))),
        )
    ]
    for name in ("Adam", "SGD")
]
_GROUPS += [[Variant(name, name, {}) for name in ("Adam", "AdamW", "RMSprop", "Adamax")]]


def _make_model(variant: Variant) -> keras.Model:
    ids = keras.Input([None], dtype="int64", ragged=True)
    layer = eb.EmbeddingBag(workloads.ZIPF.rows, workloads.ZIPF.width, **variant.options)
    model = keras.Model(ids, keras.layers.Dense(1)(layer(ids)))
    model.compile(eb.optimizers.from_keras(variant.optimizer), "mse")
    return model


def run(rounds: int) -> str:
    """Returns a Markdown table."""
    arrays = workloads.ZIPF.make_arrays()
    bags = tf.RaggedTensor.from_row_splits(arrays.pop("ids"), arrays.pop("splits"))
    batches = tf.data.Dataset.from_tensors((bags, arrays.pop("upstream")[:, :1])).repeat(_STEPS)
    arrays.clear()
    rows = []
    for group in _GROUPS:
        models, seconds = list(map(_make_model, group)), [list[float]() for _ in group]
        for _ in range(1 + rounds):
            for model, times in zip(models, seconds, strict=True):
                start = time.perf_counter()
                model.fit(batches, shuffle=False, verbose=0)
                times.append((time.perf_counter() - start) / _STEPS)
        medians = [statistics.median(times[1:]) for times in seconds]
        rows += [
            [variant.name, f"{1e3 * median:.1f}", f"{median / medians[0]:.2f}×"]
            for variant, median in zip(group, medians, strict=True)
        ]
        del models, model
        keras.utils.clear_session()
    return report.table(["Optimizer and option", "ms", "Of the first of its group"], rows)
