"""The register of uses, and the models and steps that they share."""

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.layer_kinds import IDS, rows_of

USES = {}
COVERED = set()
TARGETS = np.float32([[1], [0], [-1], [2]])
TENSOR = tf.constant(IDS)
# Rows 0 and 4 are not among them.
STEPS = tf.constant([[[1, 2], [3, 3]], [[2, 1], [1, 1]]], tf.int64)


def use(*public_names):
    def register(function):
        USES[function.__name__] = function
        COVERED.update(public_names)
        return function

    return register


def model_with(layer, shape=(3,), **options):
    ids = keras.Input(shape, dtype="int64")
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant([[1], [-2]]))
    model = keras.Model(ids, head(layer(ids)))
    model.compile(**{"optimizer": eb.optimizers.SGD(0.05), "loss": "mse", **options})
    return model


def fitted(model, data=IDS, targets=TARGETS, **options):
    model.fit(data, targets, **{"verbose": 0, "shuffle": False, **options})
    return model.predict(data, verbose=0)


def stepped(layer, run, wrap=lambda step: step):
    """The result of `run(lookup)`, and the table after a step on it."""
    scale, optimizer = tf.Variable(1.5), eb.optimizers.SGD(0.01)
    layer(IDS)
    variables = [scale, *layer.trainable_variables]
    optimizer.build(variables)

    def step():
        with tf.GradientTape() as tape:
            result = run(lambda ids: scale * layer(ids))
            loss = tf.reduce_sum(tf.square(result))
        optimizer.apply(tape.gradient(loss, variables))
        return result

    return wrap(step)(), scale, rows_of(layer)


def bare(layer):
    layer(IDS)
    return [variable.value for variable in layer.trainable_variables]
