"""Keras's options and wrappers around sparse gradients, and `from_keras`."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.optimizers import make, slices
from tests.support.problems import T, on_path

# Every row, with duplicates, so that Keras's step on the dense gradient is the right answer.
INDICES = [3, 0, 1, 2, 0, 0]
SCHEDULE = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)


def train(optimizer, sparse, path="native", **table_options):
    rng = np.random.default_rng(0)
    variables = [keras.Variable(T, name="embeddings"), keras.Variable(T[0], name="bias")]
    for name, value in table_options.items():
        setattr(variables[0], name, value)
    optimizer.build(variables)
    apply = on_path(path, lambda gradients: optimizer.apply(gradients, variables))
    for _ in range(4):
        gradient = slices(INDICES, rng.normal(size=[6, 2]))
        if not sparse:
            gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, 4)
        apply([gradient, tf.constant(rng.normal(size=2), tf.float32)])
    optimizer.finalize_variable_values(variables)
    return np.concatenate([variable.numpy().ravel() for variable in variables])


@pytest.fixture(autouse=True)
def _no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*every row")
        yield


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": SCHEDULE},
        {"learning_rate": lambda: 0.25},
        {"clipnorm": 0.5},
        {"global_clipnorm": 0.5},
        {"clipvalue": 0.5},
        {"weight_decay": 0.5},
        {"loss_scale_factor": 8.0},
        {"loss_scale_factor": 8.0, "clipnorm": 0.2, "weight_decay": 0.5, "learning_rate": SCHEDULE},
    ],
    ids=lambda options: "+".join(options),
)
@pytest.mark.parametrize("name", ["sgd", "adagrad"])
def test_options_that_stay_sparse(name, options, path):
    expected = train(make(name, keras.optimizers, **options), sparse=False)
    assert_allclose(train(make(name, **options), True, path), expected, rtol=1e-5)

    table = tf.Variable(T)
    make(name, **options).apply([slices([1, 1], np.ones([2, 2]))], [table])
    assert_array_equal(np.any(table != T, axis=1), [False, True, False, False])


@pytest.mark.parametrize(
    ("options", "table_options", "cause"),
    [
        ({"use_ema": True, "ema_momentum": 0.5}, {}, "use_ema"),
        ({"use_ema": True, "ema_overwrite_frequency": 2}, {}, "use_ema"),
        ({"gradient_accumulation_steps": 2, "clipnorm": 0.5}, {}, "gradient_accumulation_steps"),
        ({}, {"constraint": keras.constraints.MaxNorm(3)}, "constraint"),
        ({}, {"regularizer": keras.regularizers.L2()}, "regularizer"),
    ],
)
@pytest.mark.parametrize("path", ["native", "xla"])
def test_options_that_touch_the_whole_table_warn_once(options, table_options, cause, path):
    expected = train(make("adam", keras.optimizers, **options), False, **table_options)
    with pytest.warns(UserWarning, match=f"{cause} touches every row of embeddings") as caught:
        result = train(make("adam", **options), cause != "regularizer", path, **table_options)
    assert sum("every row" in str(warning.message) for warning in caught) == 1
    assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_exclusions_from_weight_decay():
    optimizers = [
        make("sgd", module, weight_decay=0.5) for module in (eb.optimizers, keras.optimizers)
    ]
    for optimizer in optimizers:
        optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    converted = eb.optimizers.from_keras(optimizers[1])
    expected = train(optimizers[1], sparse=False)
    assert_allclose(train(optimizers[0], sparse=True), expected, rtol=1e-6)
    assert_allclose(train(converted, sparse=True), expected, rtol=1e-6)


def test_a_setting_that_is_a_variable():
    momentum = tf.Variable(0.0)
    table, optimizer = tf.Variable([[0.0]]), make("momentum", learning_rate=1.0)
    optimizer.build([table])
    optimizer.momentum = momentum
    optimizer.apply([slices([0], [[1]])])
    assert table == -1


def bag_model(dtype=None):
    ids = keras.Input([None], dtype="int64")
    return keras.Model(ids, eb.EmbeddingBag(4, 2, "zeros", dtype=dtype, name="bag")(ids))


def test_a_learning_rate_callback():
    model = bag_model()
    model.compile(make("sgd"), "mean_absolute_error")
    callback = keras.callbacks.LearningRateScheduler(lambda epoch: [2.0, 4.0][epoch])
    model.fit(np.int64([[1]]), np.full([1, 2], 9), epochs=2, callbacks=[callback], verbose=0)
    assert_array_equal(model.get_weights()[0], [[0, 0], [3, 3], [0, 0], [0, 0]])


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="Keras is too old.")
@pytest.mark.parametrize("scale", [None, 4.0])
def test_inside_a_multi_optimizer(scale):
    def multi(module):
        by_name = {"embeddings": make("adagrad", module)}
        mapping = keras.optimizers.OptimizerMap(keras.optimizers.SGD(0.1), by_name)
        return keras.optimizers.MultiOptimizer(mapping, loss_scale_factor=scale)

    expected = train(multi(keras.optimizers), sparse=False)
    assert_allclose(train(multi(eb.optimizers), sparse=True), expected, rtol=1e-6)


def test_dynamic_loss_scaling(path):
    def scaled(module):
        return module.LossScaleOptimizer(make("adagrad", module), 2.0, dynamic_growth_steps=2)

    optimizer = scaled(eb.optimizers)
    assert_allclose(train(optimizer, True, path), train(scaled(keras.optimizers), False), rtol=1e-6)
    assert optimizer.dynamic_scale.numpy() == 8


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_overflow_in_one_duplicate_on_the_last_replica_skips_the_step(replicas, mirrored):
    strategy = mirrored if replicas == 2 else tf.distribute.get_strategy()
    with strategy.scope():
        table, optimizer = tf.Variable(T), eb.optimizers.LossScaleOptimizer(make("sgd"), 4.0)
        optimizer.build([table])

    def step(last_value):
        is_last = tf.distribute.get_replica_context().replica_id_in_sync_group == replicas - 1
        values = tf.stack([tf.fill([2], tf.where(is_last, last_value, 0.0)), tf.zeros([2])])
        optimizer.apply(
            [tf.IndexedSlices(values, tf.constant([1, 1]), tf.constant([4, 2]))], [table]
        )

    run = tf.function(lambda value: strategy.run(step, [value]))
    run(tf.constant(np.inf))
    assert_array_equal(table, T)
    assert optimizer.dynamic_scale.numpy() == 2
    run(tf.constant(16.0))
    assert_array_equal(table, [T[0], T[1] - 1, T[2], T[3]])


def test_mixed_float16_with_either_wrapper(tmp_path):
    def fit(model):
        model.fit(np.int64([[1, 1]]), np.ones([1, 2]), verbose=0)
        return model.get_weights()[0]

    keras.config.set_dtype_policy("mixed_float16")
    try:
        ours, theirs = bag_model(), bag_model()
        ours.compile(eb.optimizers.LossScaleOptimizer(make("sgd")), "mean_absolute_error")
        theirs.compile(make("sgd"), "mean_absolute_error")
        assert type(theirs.optimizer) is eb.optimizers.LossScaleOptimizer
        for model in (ours, theirs):
            assert_array_equal(fit(model), [[0, 0], [0.125, 0.125], [0, 0], [0, 0]])
        ours.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        assert type(loaded.optimizer) is eb.optimizers.LossScaleOptimizer
        assert_array_equal(fit(loaded), fit(ours))
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("name", ["nesterov", "adagrad", "amsgrad", "rmsprop_both", "ftrl"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_from_keras_keeps_settings_and_state(name, wrapped):
    source = make(name, keras.optimizers, learning_rate=SCHEDULE, clipvalue=2.0)
    source = keras.optimizers.LossScaleOptimizer(source, 2.0) if wrapped else source
    table = tf.Variable(T)
    source.apply([tf.constant(T)], [table])
    ours, before = eb.optimizers.from_keras(source), table.numpy()
    assert type(ours) is getattr(eb.optimizers, type(source).__name__)
    assert eb.optimizers.from_keras(ours) is ours

    source.apply([tf.constant(T)], [table])
    expected = table.numpy()
    table.assign(before)
    ours.apply([slices(range(4), T)], [table])
    assert_allclose(table, expected, rtol=1e-5)


def test_from_keras_by_name():
    adamw = eb.optimizers.from_keras("adamw")
    assert (type(adamw), adamw.weight_decay) == (eb.optimizers.AdamW, 0.004)
    assert type(eb.optimizers.from_keras("rmsprop")) is eb.optimizers.RMSprop


def test_adamw_decays_the_rows_in_use_as_keras_does():
    ours, theirs = tf.Variable(T), tf.Variable(T[:2])
    pair = eb.optimizers.AdamW(0.1, 0.5), keras.optimizers.AdamW(0.1, 0.5)
    for _ in range(2):
        pair[0].apply([slices([0, 1], T[:2])], [ours])
        pair[1].apply([tf.constant(T[:2])], [theirs])
    assert_allclose(ours, [*theirs.numpy(), *T[2:]], rtol=1e-5)


def test_centered_rmsprop_survives_a_steady_gradient(path):
    """Its variance tends to zero, and rounding then takes it below."""
    table, optimizer = tf.Variable(tf.zeros([1, 50])), make("rmsprop_centered", rho=0.5)
    gradient = slices([0], [np.linspace(10, 100, 50)])
    optimizer.build([table])
    step = on_path(path, lambda: optimizer.apply([gradient]))
    for _ in range(40):
        step()
    assert np.isfinite(table).all()


def test_a_bad_seed():
    with pytest.raises(ValueError, match="seed"):
        eb.optimizers.Adam(seed=-1)
