"""The click model in Keras. A call is an epoch of `fit`."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.workloads import LEARNING_RATE, Arrays, ClicksWorkload


def _table(workload: ClicksWorkload, rows: Any) -> Any:
    if not workload.dynamic:
        return eb.EmbeddingBag(*rows.shape, padding_index=-1, weights=rows)
    layer = eb.DynamicEmbedding(workload.width, "sum", padding_index=-1)
    layer.table.upsert(np.arange(len(rows)), rows)
    return layer


def _pool(workload: ClicksWorkload, arrays: Arrays, inputs: dict[str, Any]) -> list[Any]:
    count = len(workload.rows)
    places = {
        f"ids{i}": count - 2 + (count - i) % 2 if workload.shared else i for i in workload.features
    }
    features = {feature: f"table{place}" for feature, place in places.items()}
    tables = {name: _table(workload, arrays[name]) for name in dict.fromkeys(features.values())}
    if workload.separate:
        return [tables[name](inputs[feature]) for feature, name in features.items()]
    layer = eb.MultiEmbeddingBag(tables, features, concatenate=True)
    return [layer({feature: inputs[feature] for feature in features})]


def _data(workload: ClicksWorkload, arrays: Arrays) -> Arrays:
    return {key: arrays[key] for key in ("numbers", *(f"ids{i}" for i in workload.features))}


def build(workload: ClicksWorkload, arrays: Arrays, data: Arrays | None = None) -> keras.Model:
    data = data or _data(workload, arrays)
    inputs = {
        key: keras.Input(own.shape[1:], dtype=own.dtype.name, name=key) for key, own in data.items()
    }
    pooled = [inputs["pooled"]] if "pooled" in inputs else _pool(workload, arrays, inputs)

    bottom, middle, top = dense = [
        keras.layers.Dense(workload.width, "relu"),
        keras.layers.Dense(workload.hidden, "relu"),
        keras.layers.Dense(1),
    ]
    joined = keras.layers.Concatenate()([*pooled, bottom(inputs["numbers"])])
    model = keras.Model(inputs, top(middle(joined)))
    for i, layer in enumerate(dense):
        layer.kernel.assign(arrays[f"kernel{i}"])
    return model


def prepare(name: str, workload: ClicksWorkload, job: str, arrays: Arrays) -> Runner:
    if name != contestants.OURS:
        workload = workload.plain()
    data = _data(workload, arrays)
    if name == contestants.FLOOR:
        rows = [arrays[f"table{i}"][data.pop(f"ids{i}")[:, 0]] for i in workload.features]
        data["pooled"] = np.hstack(rows)
    model = build(workload, arrays, data)
    optimizer = eb.optimizers.Adagrad(
        LEARNING_RATE, workload.first_accumulator, global_clipnorm=1.0 if workload.clipped else None
    )
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=workload.xla)

    examples = tf.data.Dataset.from_tensor_slices((data, arrays["labels"]))
    batches = examples.batch(workload.batch).cache()
    first = next(iter(list(batches)))[0]

    def epoch() -> list[Any]:
        model.fit(batches, shuffle=False, verbose=0)
        return []

    return Runner(epoch, lambda _: [model(first).numpy()], steps=workload.batches)
