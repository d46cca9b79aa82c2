"""Keras's wrappers, model utilities, callbacks and data adapters."""

import importlib.util
import io

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.layer_kinds import IDS, ROWS
from tests.support.uses.common import STEPS, TARGETS, TENSOR, fitted, model_with, stepped, use

# Wrappers.


@use("keras.layers.TimeDistributed", "keras.layers.Wrapper")
def time_distributed(make, _):
    model = model_with(keras.layers.TimeDistributed(make()), (2, 2))
    return fitted(model, STEPS, np.ones([2, 2, 1]))


@use()
def time_distributed_over_any_length_in_a_sequential(make, _):
    model = keras.Sequential([keras.layers.TimeDistributed(make())])
    model.compile(eb.optimizers.SGD(0.05), "mse")
    data = tf.data.Dataset.from_generator(
        lambda: [(STEPS, np.ones([2, 2, 2]))],
        output_signature=(tf.TensorSpec([None, None, 2], tf.int64), tf.TensorSpec([None, None, 2])),
    )
    model.fit(data.repeat(), steps_per_epoch=1, verbose=0, shuffle=False)
    return model(STEPS)


@use("keras.layers.Bidirectional", "keras.layers.RNN", "keras.layers.StackedRNNCells")
def before_recurrent_wrappers(make, _):
    cells = keras.layers.StackedRNNCells(
        [keras.layers.SimpleRNNCell(1, None, True, "ones", "ones")]
    )
    layers = [make(), keras.layers.Bidirectional(keras.layers.RNN(cells))]
    return fitted(model_with(keras.Sequential(layers), (2, 2)), STEPS, TARGETS[:2])


@use("keras.layers.Pipeline")
def pipeline(make, _):
    return keras.layers.Pipeline([make(), keras.layers.ReLU()])(IDS)


@use("keras.layers.SpectralNormalization")
def spectral_normalization(make, _):
    layer = make()
    layer = getattr(layer, "inner", layer)
    wrapper = keras.layers.SpectralNormalization(layer, power_iterations=200)
    wrapper(IDS, training=True)
    return np.linalg.norm(layer.get_weights()[0].reshape(5, 2), 2)


@use("keras.RematScope", "keras.remat")
def rematerialization(make, _):
    with keras.RematScope("full"):
        layer = make()
    return fitted(model_with(layer))


@use("keras.layers.Embedding.activity_regularizer")
def activity_regularizer(make, _):
    layer = make()
    layer.activity_regularizer = keras.regularizers.L2(0.1)
    return fitted(model_with(layer))


# Models and their utilities.


@use(*(f"keras.Model.{name}" for name in ("compile", "fit", "predict", "evaluate")))
def training(make, _):
    model = model_with(make(), steps_per_execution=2, metrics=["mae"])
    weights = np.float32([1, 0, 2, 1])
    options = {"batch_size": 1, "validation_split": 0.25, "sample_weight": weights, "epochs": 2}
    return fitted(model, **options), model.evaluate(IDS, TARGETS, verbose=0)


@use(*(f"keras.Model.{name}_on_batch" for name in ("train", "test", "predict")))
def single_batches_run_eagerly(make, _):
    model = model_with(make(), run_eagerly=True)
    losses = model.train_on_batch(IDS, TARGETS), model.test_on_batch(IDS, TARGETS)
    return losses, model.predict_on_batch(IDS)


@use()
def a_stock_optimizer(make, _):
    return fitted(model_with(make(), optimizer=keras.optimizers.SGD(0.05, 0.9)), epochs=2)


@use()
def evaluating_with_the_default_optimizer(make, directory):
    model_with(make(), optimizer="rmsprop").save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras").evaluate(IDS, TARGETS, verbose=0)


@use()
def jit_compile(make, _):
    return fitted(model_with(make(), jit_compile=True))


@use("keras.Model.summary", "keras.Model.count_params", "keras.Model.compute_output_shape")
def describing(make, _):
    model = model_with(make())
    model.summary(print_fn=io.StringIO().write, expand_nested=True, show_trainable=True)
    assert model.count_params() >= 3
    return model.compute_output_shape((7, 3)), model.layers[1].compute_output_shape((7, 3))


@use("keras.Model.stateless_call", "keras.StatelessScope")
def stateless_call(make, _):
    model = model_with(make())
    return model.stateless_call(model.trainable_variables, model.non_trainable_variables, IDS)[0]


@use()
def stateless_call_with_other_weights(make, _):
    model, other = model_with(make()), model_with(make(2 * ROWS))
    return model.stateless_call(other.trainable_variables, other.non_trainable_variables, IDS)[0]


@use("keras.Function")
def function_of_operations(make, _):
    ids = keras.Input([3], dtype="int64")
    return keras.Function(ids, make()(ids))(TENSOR)


@use("keras.Model.trainable")
def freezing_and_unfreezing(make, _):
    model, results = model_with(make()), []
    for trainable in (False, True):
        model.layers[1].trainable = trainable
        model.compile(eb.optimizers.SGD(0.05), "mse")
        results.append(fitted(model))
    return results


@use("keras.distillation.Distiller")
def distillation(make, _):
    losses = [keras.distillation.LogitsDistillation(loss=keras.losses.MeanSquaredError())]
    model = keras.distillation.Distiller(model_with(make(2 * ROWS)), model_with(make()), losses)
    model.compile(eb.optimizers.SGD(0.05), "mse")
    return fitted(model)


@use("keras.layers.TFSMLayer")
def fine_tuning_a_saved_model(make, directory):
    model_with(make()).export(directory, verbose=False)
    model = keras.Sequential([keras.Input([3], dtype="int64"), keras.layers.TFSMLayer(directory)])
    model.compile(eb.optimizers.SGD(0.05), "mse")
    return fitted(model)


@use()
def fine_tuning_all_of_a_saved_model_but_its_table(make, directory):
    model_with(make()).export(directory, verbose=False)
    model = keras.Sequential([keras.Input([3], dtype="int64"), keras.layers.TFSMLayer(directory)])
    for weight in model.weights:
        weight.trainable = weight.shape in ((2, 1), (1,))
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return fitted(model)


# Callbacks.

_CALLBACKS = (
    "BackupAndRestore Callback CallbackList CSVLogger EarlyStopping History LambdaCallback "
    "LearningRateScheduler ModelCheckpoint ProgbarLogger ReduceLROnPlateau TerminateOnNaN"
)


@use(*(f"keras.callbacks.{name}" for name in _CALLBACKS.split()))
def callbacks_around_an_interruption(make, directory):
    def interrupt(epoch, _):
        if epoch == 1:
            raise KeyboardInterrupt

    def fit(*more):
        model, stock = model_with(make(), optimizer=eb.optimizers.SGD(0.05, 0.0)), keras.callbacks
        callbacks = [
            stock.BackupAndRestore(directory / "backup"),
            stock.CSVLogger(directory / "log.csv"),
            stock.EarlyStopping("loss", mode="max", patience=1, restore_best_weights=True),
            stock.LearningRateScheduler(lambda epoch: 0.02 / (1 + epoch)),
            stock.ModelCheckpoint(directory / "model.keras"),
            stock.ProgbarLogger(),
            stock.ReduceLROnPlateau("loss"),
            stock.TerminateOnNaN(),
        ]
        return fitted(model, epochs=4, callbacks=[*callbacks, *more])

    with pytest.raises(KeyboardInterrupt):
        fit(keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    return fit(), keras.saving.load_model(directory / "model.keras")(IDS)


@use("keras.callbacks.TensorBoard")
def tensorboard(make, directory):
    if not importlib.util.find_spec("tensorboard"):
        pytest.skip("Only `make` installs it.")
    options = {"histogram_freq": 1, "write_images": True, "embeddings_freq": 1}
    return fitted(model_with(make()), callbacks=[keras.callbacks.TensorBoard(directory, **options)])


@use("keras.callbacks.SwapEMAWeights")
def moving_averages(make, _):
    model = model_with(make(), optimizer=eb.optimizers.SGD(0.05, use_ema=True, ema_momentum=0.5))
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)]
    return fitted(model, epochs=2, callbacks=callbacks, validation_data=(IDS, TARGETS))


# Data.


@use("array", "generator", "py_dataset", "tf_dataset")
def data_adapters(make, _):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return IDS, TARGETS

    model, options = model_with(make()), {"verbose": 0, "shuffle": False}
    for ids in (IDS.astype(np.uint8), np.float64(IDS), TENSOR, pd.DataFrame(IDS)):
        model.fit(ids, TARGETS, **options)
    generator = (batch for batch in [(IDS, TARGETS)] * 3)
    for data in (Batches(), generator, tf.data.Dataset.from_tensors((IDS, TARGETS))):
        model.fit(data, steps_per_epoch=1, **options)
    return model(IDS)


@use()
def inside_a_dataset(make, _):
    (layer := make())(IDS)
    return next(iter(tf.data.Dataset.from_tensors(IDS).map(layer)))


@use()
def an_empty_batch(make, _):
    return stepped(make(), lambda lookup: lookup(TENSOR[:0]))
