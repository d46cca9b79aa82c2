"""Each of our layers, and Keras's `Embedding`, as a layer that sums the rows of one table.

Every kind gives the same numbers, so that the stock layer can judge the others.
"""

import contextlib
from unittest import mock

import keras
import numpy as np

import tf_embeddingbag as eb
from tf_embeddingbag._framework import distribute

# With two values in a row, quantizing changes none.
ROWS = np.float32([[0.5, -1], [2, 0.25], [-0.75, 1], [1.5, 3], [-2, -0.5]])
IDS = np.array([[1, 2, 1], [4, 0, 3], [3, 3, 2], [0, 1, 4]])
serializable = keras.saving.register_keras_serializable(package="tests")


@contextlib.contextmanager
def on_servers(count):
    """Cuts new tables as that many parameter servers would, but within this process."""
    with (
        mock.patch.object(distribute, "parameter_servers", return_value=["/device:CPU:0"] * count),
        mock.patch.object(distribute, "on_next_server", contextlib.nullcontext),
    ):
        yield


@serializable
class Adapted(keras.Layer):
    """Gives a layer the call of an `EmbeddingBag`: ids `[..., length]` to `[..., 2]`."""

    def __init__(self, inner, **options):
        super().__init__(**options)
        self.inner = inner

    def build(self, shape):
        if isinstance(self.inner, (eb.MultiEmbeddingBag, eb.Retrieval)):
            self.inner.build()

    def call(self, ids):
        if isinstance(self.inner, eb.MultiEmbeddingBag):
            return sum(self.inner({"head": ids[..., :1], "tail": ids[..., 1:]}).values())
        if isinstance(self.inner, eb.Retrieval):  # Which holds the table for others to use.
            return self.inner.items(ids)
        if isinstance(self.inner, eb.RoutedDense):  # A row is a matrix of 1 × 2.
            rows = self.inner(keras.ops.ones_like(ids[..., None], self.compute_dtype), ids)
        else:
            rows = self.inner(ids)
        return keras.ops.sum(rows, axis=-2)

    def compute_output_shape(self, shape):
        return (*shape[:-1], 2)

    def get_config(self):
        return {**super().get_config(), "inner": keras.saving.serialize_keras_object(self.inner)}

    @classmethod
    def from_config(cls, config):
        return cls(**config | {"inner": keras.saving.deserialize_keras_object(config["inner"])})


def _quantized(rows):
    layer = eb.EmbeddingBag(5, 2, weights=rows)
    layer.quantize("int8")
    return layer


def _sharded(rows):
    with on_servers(2):
        return eb.EmbeddingBag(5, 2, weights=rows)


def _filled(layer, rows):
    getattr(layer, "table", layer).upsert(range(5), rows)
    return layer


def _many(table):
    return Adapted(eb.MultiEmbeddingBag({"t": table}, {"head": "t", "tail": "t"}))


def _routed(rows):
    layer = eb.RoutedDense(2, 5, use_bias=False)
    layer.build((None, 1))
    layer.set_weights([rows[:, None]])
    return Adapted(layer)


# Each takes the rows of the table.
KINDS = {
    "stock": lambda rows: Adapted(keras.layers.Embedding(5, 2, weights=[rows])),
    "bag": lambda rows: eb.EmbeddingBag(5, 2, weights=[rows]),
    "quantized": _quantized,
    "sharded": _sharded,
    "dynamic": lambda rows: _filled(eb.DynamicEmbedding(2, "sum"), rows),
    "table": lambda rows: Adapted(_filled(eb.DynamicTable(2, devices=["CPU:0"] * 2), rows)),
    "many": lambda rows: _many(KINDS["bag"](rows)),
    "many dynamic": lambda rows: _many(KINDS["dynamic"](rows)),
    "routed": _routed,
    "retrieval": lambda rows: Adapted(eb.Retrieval(KINDS["bag"](rows))),
    "tfra": lambda rows: Adapted(_filled(eb.compat.tfra.keras.layers.Embedding(2), rows)),
}
OURS = [kind for kind in KINDS if kind != "stock"]
DYNAMIC = {"dynamic", "table", "many dynamic", "tfra"}


def make(kind, rows=ROWS):
    return KINDS[kind](rows)


def rows_of(layer):
    """The table as it is now. Row 0 is read with each of the others, which a bag of two needs."""
    pairs = np.stack([np.zeros(5, int), np.arange(5)], axis=1)
    sums = np.asarray(layer(pairs), np.float32)
    return sums - sums[0] / 2
