"""What the tests of exports and deltas share."""

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tf_embeddingbag as eb
from tf_embeddingbag._deltas import encoding
from tf_embeddingbag._deltas.chain import chain_of

ROWS = 50


def make_ranker():
    """Has a weight of each kind. Keys come and go in its dynamic table."""
    ids = keras.Input([3], dtype="int64", name="ids")
    table = eb.DynamicTable(2, devices=["CPU:0"] * 2, max_size=20)
    tables = {
        "fixed": eb.EmbeddingBag(ROWS, 2, padding_index=-1),
        "dynamic": eb.DynamicEmbedding(combiner="mean", table=table, padding_index=-1),
    }
    pooled = eb.MultiEmbeddingBag(tables, {name: name for name in tables}, concatenate=True)
    hidden = keras.layers.BatchNormalization()(pooled(dict.fromkeys(tables, ids)))
    model = keras.Model(ids, keras.layers.Dense(1)(hidden))
    model.compile(eb.optimizers.Adagrad(0.1), "mse")
    return model


def train(model, rng):
    model.train_on_batch(rng.integers(-1, ROWS, [2, 3]), rng.normal(size=[2, 1]))


# Every row, in requests with and without padding.
EVERY_ID = np.concatenate([np.arange(-1, ROWS).reshape(-1, 3), [[7, -1, -1]]])


def in_litert(path, **inputs):
    converted = tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()
    return Interpreter(model_content=converted).get_signature_runner()(**inputs)["output_0"]


def rows_in(delta, model):
    """For each weight the ids that the delta has, or None if it has the weight whole."""
    follows = np.frombuffer(delta, np.int64, 1, 32)[0]
    _, pieces = encoding.read(tf.constant(delta), chain_of(model).shapes, follows)
    return [None if own.is_whole else own.ids.numpy().tolist() for own in pieces]
