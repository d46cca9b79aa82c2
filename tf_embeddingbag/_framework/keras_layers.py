"""Keras's layers and models, where their public interface does not reach."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state, masking
from tensorflow.python.util.nest import flatten_with_tuple_paths as flatten_with_tuple_paths

_KERAS_2_MESSAGE = (
    "tf_embeddingbag's layers and dynamic tables need Keras 3: a tf_keras (Keras 2) model would "
    "neither train nor save them. There, write a tf_keras layer that makes its table with "
    "add_weight, and calls tf_embeddingbag.embedding_bag on it."
)
# A layer does not know which models hold it. By their ids, since they need not be hashable.
called_models = weakref.WeakValueDictionary[int, keras.Model]()


class Keras3Layer(keras.layers.Layer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_keras_2(args)
        return super().__call__(*args, **kwargs)

    def _mask_of_result(self, inputs: Any, outputs: Any, previous_mask: Any) -> Any:
        """In the place of `compute_mask`, which cannot see the result."""
        return NotImplemented

    def _set_mask_metadata(self, inputs: Any, outputs: Any, previous_mask: Any) -> None:
        if (mask := self._mask_of_result(inputs, outputs, previous_mask)) is NotImplemented:
            super()._set_mask_metadata(inputs, outputs, previous_mask)
        elif mask is not None and masking.get_keras_mask(outputs) is None:
            masking.set_keras_mask(outputs, mask)


class WithVaryingOutputs(Keras3Layer):
    """Its calls differ in their number of results."""

    @property
    def output(self) -> Any:
        """Of a call with the most. A functional model takes no call to have more than these."""
        counts = [len(node.outputs) for node in self._inbound_nodes]
        index = counts.index(max(counts)) if counts else 0
        return self._get_node_attribute_at_index(index, "output_tensors", "output")


class WithLateLosses(Keras3Layer):
    """Has losses that depend on all of its calls in a step, and are made when they are asked for.

    A subclass defines `_late_losses` and `_forget_calls`.
    """

    def _get_own_losses(self) -> list[tf.Tensor]:
        return [*super()._get_own_losses(), *self._late_losses()]

    def _clear_losses(self) -> None:
        super()._clear_losses()
        self._forget_calls()


def training_flag() -> bool | None:
    """The `training` of the Keras call that is under way, also in a layer that does not take it."""
    return getattr(global_state.get_global_attribute("current_call_ctx"), "training", None)


def refuse_keras_2(arguments: Any = ()) -> None:
    """Refuses a call from one of its layers, or on its symbolic tensors."""
    if utilities := sys.modules.get("tf_keras.src.engine.base_layer_utils"):
        modules = (type(each).__module__ for each in tf.nest.flatten(arguments))
        if utilities.call_context().in_call or any(m.startswith("tf_keras") for m in modules):
            raise TypeError(_KERAS_2_MESSAGE)


def own_layers(layer: Any) -> Any:
    """Keras's own list. That of a `Sequential` starts with any `InputLayer`."""
    return layer._layers


def count_uses(layer: keras.Layer) -> int:
    """Its calls on symbolic tensors, each of which is a step of a functional model."""
    return len(layer._inbound_nodes)


def own_trainable(layer: keras.Layer, value: bool | None = None) -> bool:
    """Sets or reads the flag behind `trainable`, and no weight's or inner layer's."""
    if value is not None:
        layer._trainable = value
    return bool(layer._trainable)


def set_weights_trainable(layer: keras.Layer, trainable: bool) -> None:
    """Keras sets only its own flag, so tapes would go on ignoring a weight that was made frozen."""
    for weight in layer._trainable_variables:
        weight.trainable = trainable
        if trainable and (bare := weight._value) is not None:
            for replica in getattr(bare, "values", [bare]):
                replica._trainable = True


def is_loading_a_model() -> bool:
    """Within `load_model`, which shares objects among configs by their marks."""
    scopes = ("shared_objects/id_to_obj_map", "safe_mode_saving")
    return all(global_state.get_global_attribute(scope) is not None for scope in scopes)


def all_layers(layer: Any) -> list[Any]:
    """The layer and all within it. An operation that is no layer has none."""
    return list(layer._flatten_layers()) if isinstance(layer, keras.Layer) else []


def accept_python_inputs(layer: Any) -> None:
    """Lets nested lists reach `call` whole. Keras would refuse them, or convert each number."""
    layer._allow_non_tensor_positional_args = True
    layer._convert_input_args = False


@contextlib.contextmanager
def quantizing(layer: Any, old: list[Any]) -> Iterator[None]:
    """Forgets these weights, and in its scope lets even a built layer take quantized ones."""
    for variable in old:
        layer._untrack_variable(variable)
    layer._tracker.unlock()
    try:
        yield
        layer._is_quantized = True
    finally:
        if layer.built:
            layer._tracker.lock()


def own_dtype_policy(layer: Any) -> Any:
    """The layer's entry, where its `dtype_policy` is a map. Keras 3.12 has no property for it."""
    policy = layer._dtype_policy
    is_map = isinstance(policy, keras.dtype_policies.DTypePolicyMap)
    return policy[layer.path] if is_map and layer.path else policy


def forget_traces(layer: keras.Layer) -> None:
    """Has `fit`, `evaluate` and `predict` trace this layer again, also one that is under way."""
    for model in models_with(layer):
        for kind in ("train", "test", "predict"):
            if getattr(model, f"{kind}_function") is not None:
                getattr(model, f"make_{kind}_function")(force=True)


def models_with(layer: keras.Layer) -> list[keras.Model]:
    """Of those that have been called."""
    models = list(called_models.values())
    return [model for model in models if any(each is layer for each in all_layers(model))]
