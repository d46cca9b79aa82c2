"""The RoutedDense layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb

rng = np.random.default_rng(0)
X = rng.normal(size=[256, 4]).astype(np.float32)
ROUTES = rng.integers(0, 3, 256)
TARGETS = np.einsum("bi,bio->bo", X, rng.normal(size=[3, 4, 2])[ROUTES]) + ROUTES[:, None]


def make_model(**options):
    x, routes = keras.Input([4], name="x"), keras.Input([], dtype="int64", name="routes")
    return keras.Model([x, routes], eb.layers.RoutedDense(2, 3, name="heads", **options)(x, routes))


@pytest.mark.parametrize("use_bias", [False, True])
def test_each_route_is_a_dense_layer(use_bias):
    layer = eb.RoutedDense(2, 3, "tanh", use_bias, bias_initializer="random_normal")
    output = layer(X, ROUTES).numpy()
    for route in range(3):
        dense = keras.layers.Dense(2, "tanh", use_bias)
        dense.build(X.shape)
        dense.set_weights([weight[route] for weight in layer.get_weights()])
        assert_allclose(output[route == ROUTES], dense(X[route == ROUTES]), atol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_learns_a_map_for_each_route(jit_compile):
    model = make_model()
    model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=jit_compile)
    model.fit([X, ROUTES], TARGETS, epochs=12, verbose=0)
    assert_allclose(model.predict([X, ROUTES], verbose=0), TARGETS, atol=1e-2)


def test_mixed_precision_on_two_replicas(mirrored):
    with mirrored.scope():
        model = make_model(dtype="mixed_bfloat16")
        model.compile(keras.optimizers.SGD(0.5), "mse")
    losses = model.fit([X, ROUTES], TARGETS, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 20
    assert model.get_layer("heads").kernel.dtype == "float32"
    assert model([X, ROUTES]).dtype == tf.bfloat16


def test_each_matrix_is_drawn_as_dense_would_draw_it():
    def kernel(initializer):
        layer = eb.RoutedDense(30, 40, kernel_initializer=initializer)
        layer.build([None, 30])
        return layer.kernel.numpy()

    assert_allclose(kernel("glorot_uniform").std(), 30**-0.5, rtol=0.02)
    assert_allclose(kernel("identity")[7], np.eye(30))
    first, second = (kernel(keras.initializers.Orthogonal(seed=1)) for _ in range(2))
    assert_array_equal(first, second)
    assert len(np.unique(first[:, 0, 0])) == 40
    assert_allclose(first[5] @ first[5].T, np.eye(30), atol=1e-5)


def test_a_mask_passes_through():
    ids = tf.constant([[1, 2, 0]])
    output = eb.RoutedDense(2, 3)(keras.layers.Embedding(3, 4, mask_zero=True)(ids), ids)
    assert_allclose(keras.layers.GlobalAveragePooling1D()(output), np.mean(output[:, :2], axis=1))


def test_saving_and_loading(tmp_path):
    model = make_model(activation="relu", kernel_regularizer="l2", bias_constraint="non_neg")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("heads").get_config() == model.get_layer("heads").get_config()
    assert_array_equal(loaded([X, ROUTES]), model([X, ROUTES]))
    assert_allclose(loaded.losses, [0.01 * np.sum(model.get_weights()[0] ** 2)], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
def test_a_portable_export_has_stock_ops_only_and_converts_to_litert(tmp_path):
    model = make_model(bias_initializer="random_normal")
    with eb.portable():
        model.export(tmp_path, verbose=False)
    assert b"RoutedMatmul" not in (tmp_path / "saved_model.pb").read_bytes()
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    serve = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    (output,) = serve(x=X, routes=ROUTES).values()
    assert_allclose(output, model([X, ROUTES]), atol=1e-6)
    (output,) = serve(x=X[:3], routes=np.array([0, 3, 2])).values()
    assert np.isnan(output).any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.RoutedDense(0, 3), "units must be a positive integer"),
        (lambda: eb.RoutedDense(2, 1.5), "num_routes must be a positive integer"),
        (lambda: eb.RoutedDense(2, 3)(keras.Input([4]), keras.Input([])), 'dtype="int64"'),
        (lambda: eb.RoutedDense(2, 3)(keras.Input([4]), keras.Input([1], dtype="int32")), "shape"),
        (lambda: eb.RoutedDense(2, 3)(keras.Input([None]), ROUTES), "known width"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
