"""Changes that users make to a dynamic table, with their checks."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._checks import Check, are_equal, asserting
from tf_embeddingbag.dynamic._keys import as_dense_keys
from tf_embeddingbag.dynamic._storage import Storage


def upsert(storage: Storage, keys: Any, values: Any) -> tf.Operation | None:
    options = storage.options
    keys = as_dense_keys(keys, options.key_dtype)
    values = tf.cast(tf.convert_to_tensor(values, dtype_hint=options.dtype), options.dtype)
    if keys.shape == values.shape == [0]:
        values = tf.reshape(values, [0, options.dim])
    message = "values must have a row for each key."
    if not values.shape.is_compatible_with(shape := keys.shape.concatenate([options.dim])):
        raise ValueError(f"{message} Expected shape {shape}, but found {values.shape}.")
    expected, found = tf.concat([tf.shape(keys), [options.dim]], axis=0), tf.shape(values)
    check = Check(are_equal(expected, found), [message, "Expected, and found:", expected, found])
    with asserting([] if tf.executing_eagerly() else [check]):
        return storage.edit(tf.reshape(keys, [-1]), tf.reshape(values, [-1, options.dim]))


def remove(storage: Storage, keys: Any) -> tf.Operation | None:
    return storage.edit(removed=tf.reshape(as_dense_keys(keys, storage.options.key_dtype), [-1]))


def export(storage: Storage) -> tuple[tf.Tensor, tf.Tensor]:
    keys, values, _ = storage.export()
    return (tf.cast(keys, tf.int32) if storage.options.key_dtype == tf.int32 else keys), values
