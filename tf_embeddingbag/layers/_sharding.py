"""Spreads a layer's table over parameter servers."""

from typing import Any

import keras
import numpy as np

from tf_embeddingbag._backends.partition import Partition
from tf_embeddingbag._framework import distribute

_RANDOM = (
    keras.initializers.RandomUniform,
    keras.initializers.RandomNormal,
    keras.initializers.TruncatedNormal,
)


def add_table(layer: keras.Layer, shape: tuple[int, int], initializer: Any, **options: Any) -> Any:
    """Returns a variable, or a list of one for each server with a range of the rows in each."""
    rows, width = shape
    # A constraint may need all rows at once.
    count = 1 if options["constraint"] else min(rows, len(distribute.parameter_servers()))
    if count <= 1:
        with distribute.on_next_server():
            return layer.add_weight(shape, initializer, name="embeddings", **options)

    partition = Partition.of_rows(rows, count)
    # Where it can, each server draws its own rows: the whole table may fit nowhere.
    if isinstance(initializer, (keras.initializers.Zeros, keras.initializers.Ones)):
        initializers = [initializer] * count
    elif isinstance(initializer, _RANDOM) and isinstance(initializer.seed, int):
        config = initializer.get_config()
        initializers = [
            type(initializer)(**{**config, "seed": initializer.seed + i}) for i in range(count)
        ]
    else:
        whole = np.asarray(initializer(shape, dtype=layer.variable_dtype))
        initializers = [keras.initializers.Constant(part) for part in partition.cut(whole)]
    shards = []
    for size, own in zip(partition.sizes, initializers, strict=True):
        with distribute.on_next_server():
            shards.append(layer.add_weight((size, width), own, name="embeddings", **options))
    return shards
