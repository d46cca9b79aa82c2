"""Finds a model's tables, and reads a few of their rows without a trace in their statistics."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._tables.items import Items
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import DynamicEmbedding, EmbeddingBag

Table = DynamicTable | EmbeddingBag


def tables_of(model: keras.Layer) -> dict[str, Table]:
    """Each once. A dynamic table that a layer has made goes by that layer's name."""
    layers = keras_layers.all_layers(model)
    makers = {
        id(layer.table): layer.name
        for layer in layers
        if isinstance(layer, DynamicEmbedding) and layer.table.name == f"{layer.name}_table"
    }
    tables: dict[str, Table] = {}
    for table in (layer for layer in layers if isinstance(layer, Table) and layer.built):
        name = str(makers.get(id(table), table.name))
        while name in tables:  # Names can repeat in nested layers.
            name += "_"
        tables[name] = table
    return tables


def spread(table: Table, count: int) -> tf.Tensor:
    """Ids from all over the table."""
    size = int((own := table._table()).count())
    return own.ids_at(tf.constant(np.linspace(0, size, min(count, size), False, dtype=np.int64)))


def foremost(table: Table, count: int) -> tf.Tensor:
    """The keys that training has met most, or the first ids, as a vocabulary is sorted."""
    if isinstance(table, EmbeddingBag):
        return tf.range(min(count, table.input_dim), dtype=tf.int64)
    keys = table.storage.export(with_values=False)[0]
    return tf.gather(keys, tf.math.top_k(table.counts(keys), min(count, len(keys))).indices)


def rows(table: Table, ids: tf.Tensor) -> Any:
    return Items(table._table().uncounted()).rows(ids).numpy()
