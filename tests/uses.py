"""What Keras and TensorFlow can do with a layer, each under the public names that it exercises.

A use takes a function that makes the layer, and a directory. It returns numbers.
"""

import importlib.util
import io

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.layer_kinds import IDS, ROWS, rows_of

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


# Transformations of functions.


@use("tf.function", "tf.autodiff.GradientTape", "tf.GradientTape.gradient")
def function(make, _):
    signature = [tf.TensorSpec([None, None], tf.int64)]
    return stepped(make(), lambda lookup: tf.function(lookup, signature)(TENSOR))


@use()
def function_for_xla(make, _):
    return stepped(make(), lambda lookup: lookup(TENSOR), tf.function(jit_compile=True))


@use("tf.cond", "tf.case", "tf.switch_case", "keras.ops.cond", "keras.ops.switch")
def conditionals(make, _):
    def run(lookup):
        choice = tf.random.uniform([], 1, 2, tf.int32)
        branches = [lambda: 2 * lookup(TENSOR), lambda: lookup(TENSOR)]
        return (
            keras.ops.cond(choice > 0, branches[0], lambda: tf.zeros([4, 2]))
            + tf.case([(choice > 0, branches[0])], branches[1])
            + keras.ops.switch(choice, branches)
        )

    return stepped(make(), run, tf.function)


_LOOPS = "tf.while_loop tf.map_fn tf.scan tf.foldl tf.foldr keras.ops.fori_loop keras.ops.map"


def _loops(lookup):
    def add(total, ids):
        return total + lookup(ids)

    zeros = tf.zeros([2, 2])
    return (
        keras.ops.fori_loop(0, 2, lambda i, total: add(total, STEPS[i]), zeros)
        + tf.map_fn(lookup, STEPS, fn_output_signature=tf.float32)
        + tf.scan(add, STEPS, zeros)
        + tf.foldl(add, STEPS, zeros)
        + tf.foldr(add, STEPS, zeros)
    ) / 5


@use(*_LOOPS.split(), "keras.ops.scan", "keras.ops.while_loop", "keras.ops.associative_scan")
def loops(make, _):
    (layer := make())(IDS)
    return tf.function(_loops)(layer), stepped(layer, _loops)


@use()
def gradients_through_traced_loops(make, _):
    return stepped(make(), _loops, tf.function)


@use("tf.vectorized_map", "keras.ops.vectorized_map", "keras.ops.vectorize")
def vectorized_map(make, _):
    return stepped(make(), lambda lookup: tf.vectorized_map(lookup, STEPS), tf.function)


@use("tf.py_function", "tf.numpy_function")
def python_functions(make, _):
    (layer := make())(IDS)
    calls = (tf.py_function, tf.numpy_function)
    return tf.function(lambda: [call(layer, [TENSOR], tf.float32) for call in calls])()


@use("tf.recompute_grad")
def recompute_grad(make, _):
    return stepped(make(), lambda lookup: tf.recompute_grad(lookup)(TENSOR))


@use()
def recompute_grad_in_a_function(make, _):
    return stepped(make(), lambda lookup: tf.recompute_grad(lookup)(TENSOR), tf.function)


@use("tf.custom_gradient", "tf.grad_pass_through", "keras.ops.custom_gradient")
def custom_gradient(make, _):
    def run(lookup):
        @tf.custom_gradient
        def halved(ids):
            with tf.GradientTape() as tape:
                output = lookup(ids)
            return output, lambda upstream, variables: (
                None,
                tape.gradient(output, variables, upstream / 2),
            )

        return tf.grad_pass_through(tf.round)(halved(TENSOR))

    return stepped(make(), run)


# Modes of differentiation.


@use("tf.gradients")
def symbolic_gradients(make, _):
    scale, variables = tf.Variable(2.0), bare(layer := make())

    @tf.function
    def step():
        gradients = tf.gradients(tf.square(scale * layer(TENSOR)), [scale, *variables])
        optimizer.apply(gradients, [scale, *variables])

    optimizer = eb.optimizers.SGD(0.01)
    step()
    return rows_of(layer)


@use("tf.GradientTape.watched_variables")
def a_persistent_tape(make, _):
    scale, _ = tf.Variable(2.0), bare(layer := make())
    with tf.GradientTape(persistent=True) as tape:
        first = scale * layer(TENSOR)
        second = tf.square(first)
    variables = tape.watched_variables()
    gradients = [tape.gradient(loss, variables) for loss in (first, second)]
    for own in gradients:
        eb.optimizers.SGD(0.01).apply(own, variables)
    return rows_of(layer)


def _as_table(gradients):
    """Of one variable or of its shards, with the table's two axes last."""
    dense = [np.asarray(tf.convert_to_tensor(gradient)) for gradient in gradients]
    dense = [each[..., 0, :] if each.shape[-3:] == (5, 1, 2) else each for each in dense]
    return np.concatenate(dense, axis=-2) if dense else 0


@use()
def gradients_for_each_example(make, _):
    variables = bare(layer := make())

    def gradient(ids):
        with tf.GradientTape() as tape:
            output = tf.square(layer(ids[None]))
        return [output, *tape.gradient(output, variables)]

    output, *gradients = tf.vectorized_map(gradient, TENSOR)
    return output, _as_table(gradients)


@use("tf.GradientTape.jacobian", "tf.GradientTape.batch_jacobian")
def jacobians(make, _):
    variables, factors = bare(layer := make()), tf.ones([4, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(factors)
        output = factors * layer(TENSOR)
    of_table = tape.jacobian(output, variables) if variables else []
    return tape.batch_jacobian(output, factors), _as_table(of_table)


@use("tf.hessians", "keras.ops.grad")
def second_derivatives(make, _):
    def run(lookup):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(lookup(TENSOR) ** 3)
        gradients = tape.gradient(loss, tape.watched_variables())
        return sum(tf.reduce_sum(getattr(each, "values", each)) for each in gradients) / 1000

    return stepped(make(), run)


@use("tf.autodiff.ForwardAccumulator", "keras.ops.jvp")
def forward_mode_beside_the_table(make, _):
    factor, _ = tf.constant(2.0), bare(layer := make())
    with tf.autodiff.ForwardAccumulator(factor, 1.0) as accumulator:
        output = factor * layer(TENSOR)
    return accumulator.jvp(output)


@use()
def forward_mode_in_the_table(make, _):
    variables, factor = bare(layer := make()), tf.constant(2.0)
    primals = [factor, *variables]
    with tf.autodiff.ForwardAccumulator(primals, [tf.ones_like(p) for p in primals]) as accumulator:
        output = factor * tf.square(layer(TENSOR))
    return accumulator.jvp(output)
