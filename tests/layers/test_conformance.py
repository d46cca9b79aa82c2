"""Whatever works on `keras.layers.Embedding` works on our layers, or is refused by name."""

import contextlib
import functools
import inspect
import itertools
import pkgutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers import data_adapters
from numpy.testing import assert_allclose

import tf_embeddingbag as eb
from tests.support import layer_kinds
from tests.support.layer_kinds import DYNAMIC, IDS, OURS, ROWS
from tests.support.round_trips import COVERED as STORED
from tests.support.uses import COVERED, USES, model_with

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_DENSE = (DYNAMIC, "dynamic table cannot be made dense")
# For a use, the kinds that refuse it and what they say.
REFUSALS = {
    "a_stock_optimizer": (DYNAMIC, "stock optimizer cannot train.*from_keras"),
    "fine_tuning_a_saved_model": (DYNAMIC, "dynamic table of a SavedModel.*.keras file"),
    "forward_mode_in_the_table": (DYNAMIC, "Forward mode.*Leave it out of the primals"),
    "function_for_xla": (DYNAMIC, "jit_compile=False"),
    "gradients_for_each_example": _DENSE,
    "gradients_through_traced_loops": _DENSE,
    "jacobians": _DENSE,
    "moving_averages": (DYNAMIC, "use_ema needs a second copy"),
    "recompute_grad": _DENSE,
    "recompute_grad_in_a_function": _DENSE,
    # The lookup itself is not recomputed, but a layer around it is.
    "rematerialization": (DYNAMIC - {"dynamic"}, _DENSE[1]),
    "spectral_normalization": (
        DYNAMIC | {"many", "retrieval"},
        "no attribute 'kernel' nor 'embeddings'",
    ),
    "stateless_call_with_other_weights": (DYNAMIC, "stateless call.*set_weights"),
}
# It needs one matrix of floats and a call with one argument, of stock layers too.
NOT_APPLICABLE = {("spectral_normalization", kind) for kind in ("quantized", "sharded", "routed")}


def _frozen_stock(rows=ROWS):
    layer = layer_kinds.make("stock", rows)
    layer.inner.embeddings.value._trainable = layer.trainable = False
    layer.inner._non_trainable_variables.append(layer.inner._trainable_variables.pop())
    return layer


def _run(use, make):
    with tempfile.TemporaryDirectory() as directory:
        return [np.asarray(each) for each in tf.nest.flatten(USES[use](make, Path(directory)))]


@functools.cache
def _expected(use, is_frozen):
    return _run(use, _frozen_stock if is_frozen else functools.partial(layer_kinds.make, "stock"))


@pytest.mark.parametrize(
    ("use", "name"), [case for case in itertools.product(USES, OURS) if case not in NOT_APPLICABLE]
)
def test_it_works_as_on_the_stock_layer_or_is_refused(use, name):
    expected, make = _expected(use, name == "quantized"), functools.partial(layer_kinds.make, name)
    kinds, message = REFUSALS.get(use, ((), None))
    if name in kinds:
        with pytest.raises(Exception, match=message):
            _run(use, make)
        return
    for ours, stock in zip(_run(use, make), expected, strict=True):
        assert_allclose(ours, stock, rtol=2e-5, atol=2e-5)


def _with_parameter(module, *names):
    """The public functions and classes of a module that take one of these."""
    for name, value in vars(module).items():
        if not name.startswith("_") and (inspect.isfunction(value) or inspect.isclass(value)):
            with contextlib.suppress(ValueError):  # Some built-in classes have no signature.
                if set(names) & set(inspect.signature(value).parameters):
                    yield name


def _own_methods(kind, base=object):
    return [name for name in dir(kind) if name[0] != "_" and not hasattr(base, name)]


def _public_names():
    functions = ("f", "fn", "func", "function", "fun", "pyfunc", "body", "body_fun", "ys")
    functions += ("true_fn", "branch_fns", "branches", "pred_fn_pairs")
    found = {
        "keras": _with_parameter(keras, *functions, "state_mapping", "layer_names", "outputs"),
        "keras.callbacks": (name for name in vars(keras.callbacks) if name[0].isupper()),
        "keras.distillation": _with_parameter(keras.distillation, "student"),
        "keras.export": (name for name in vars(keras.export) if name[0].isupper()),
        "keras.layers": _with_parameter(keras.layers, "layer", "layers", "cell", "cells"),
        "keras.Model": _own_methods(keras.Model, keras.Layer),
        "keras.models": _with_parameter(keras.models, "model", "filepath", "json_string"),
        "keras.ops": _with_parameter(keras.ops, *functions),
        "keras.saving": _with_parameter(keras.saving, "model", "filepath"),
        "keras.utils": _with_parameter(keras.utils, "model"),
        "keras.wrappers": _with_parameter(keras.wrappers, "model"),
        "tf": _with_parameter(tf, *functions),
        "tf.autodiff": _own_methods(tf.autodiff),
        "tf.GradientTape": _own_methods(tf.GradientTape),
    }
    adapters = [module.name for module in pkgutil.iter_modules(data_adapters.__path__)]
    return {f"{module}.{name}" for module, names in found.items() for name in names} | {
        name.removesuffix("_adapter").removesuffix("_data")
        for name in adapters
        if name.endswith("_adapter") and name != "data_adapter"
    }


_STEPS_OF_FIT = (
    "compile_from_config compiled_loss compiled_metrics compute_loss compute_metrics "
    "distribute_reduction_method distribute_strategy get_compile_config get_metrics_result "
    "jit_compile loss make_predict_function make_test_function make_train_function metrics_names "
    "predict_step reset_metrics run_eagerly stateless_compute_loss test_step train_step"
)
LEFT_OUT = {
    "A setting or a step of fit, predict or evaluate": [
        f"keras.Model.{name}" for name in _STEPS_OF_FIT.split()
    ],
    "It does not touch a layer": [
        "keras.callbacks.RemoteMonitor",
        "keras.layers.serialize",
        "keras.Model.get_layer",
        "keras.Model.get_quantization_layer_structure",
        "keras.Model.layers",
        "tf.GradientTape.reset",
        "tf.GradientTape.stop_recording",
        "tf.GradientTape.watch",
    ],
    "It has tests of its own": [
        "keras.Model.quantization_summary",
        "keras.saving.KerasFileEditor",
    ],
    "It needs a package that the tests do not install": [
        "grain_dataset",
        "keras.callbacks.OrbaxCheckpoint",
        "keras.utils.model_to_dot",
        "keras.utils.plot_model",
        *(f"keras.wrappers.SKLearn{kind}" for kind in ("Classifier", "Regressor", "Transformer")),
        "torch_data_loader",
    ],
}


def test_every_public_name_is_tried_or_left_out_for_a_reason():
    left_out = {name for names in LEFT_OUT.values() for name in names}
    assert len(found := _public_names()) > 80
    assert found - COVERED - STORED - left_out == set()


def test_the_file_editor(tmp_path):
    """It drops the layers within a layer, as it does for stock ones, which loading then reports."""
    for name in ("bag", "dynamic"):
        model, fresh = (model_with(layer_kinds.make(name, rows)) for rows in (ROWS, 0 * ROWS))
        model.save(tmp_path / "model.keras")
        keras.saving.KerasFileEditor(f"{tmp_path}/model.keras").save(tmp_path / "new.weights.h5")
        if name == "dynamic":
            with pytest.raises(ValueError, match="holds no whole dynamic table"):
                fresh.load_weights(tmp_path / "new.weights.h5")
        else:
            fresh.load_weights(tmp_path / "new.weights.h5")
            assert_allclose(fresh(IDS), model(IDS))


def test_the_arguments_of_the_stock_layer():
    for weights in ([ROWS], ROWS, ROWS.tolist(), [tf.constant(ROWS)]):
        layer = eb.EmbeddingBag(5, 2, weights=weights, input_length=2)
        assert_allclose(layer([[0, 1]]), [ROWS[0] + ROWS[1]])
    with pytest.raises(ValueError, match=r"weights must have shape \(4, 2\)"):
        eb.EmbeddingBag(4, 2, weights=[ROWS])
    for with_lora in (lambda: eb.EmbeddingBag(5, 2, lora_rank=1), lambda: layer.enable_lora(1)):
        with pytest.raises(NotImplementedError, match="no LoRA"):
            with_lora()
