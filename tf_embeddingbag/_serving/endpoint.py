"""What one signature of an export calls."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers, tracing
from tf_embeddingbag._serving import signatures

_UNBUILT = "{} has no weights yet. Call, fit or load it before exporting."


class Endpoint:
    def __init__(self, model: Any, input_signature: Sequence[Any] | None = None) -> None:
        if not callable(model):
            raise TypeError(f"model must be a Keras model, a layer or a function, not {model!r}.")
        self._model, self._is_layer = model, isinstance(model, keras.Layer)
        layers = keras_layers.all_layers(model)
        if self._is_layer and not model.built and any(map(_awaits_weights, layers)):
            raise ValueError(_UNBUILT.format(model.name))
        if input_signature is None:
            input_signature = getattr(model, "input_signature", None)  # That of a tf.function.
        if input_signature is None:
            self.specs, names = signatures.input_signature_of(model)
        else:
            self.specs = list(input_signature)
            names = signatures.names_in(self.specs, "input")
        named = signatures.flatten(names, tf.nest.flatten(self.specs))
        self.flat_specs = [tf.TensorSpec(own.shape, own.dtype, name) for name, own in named.items()]

    def call(self, *inputs: Any) -> Any:
        """As the model is called."""
        with tracing.tracing_anew():
            if not self._is_layer:
                return self._model(*inputs)
            weights = len(self._model.weights)
            outputs = self._model(*inputs, training=False)
        if len(self._model.weights) > weights:
            raise ValueError(_UNBUILT.format(f"Part of {self._model.name}"))
        return outputs

    def call_flat(
        self, flat: Sequence[tf.Tensor], call: Callable[..., Any] | None = None
    ) -> dict[str, tf.Tensor]:
        """From the tensors of `flat_specs` to dense ones by name."""
        inputs = tf.nest.pack_sequence_as(self.specs, flat, expand_composites=True)
        outputs = (call or self.call)(*inputs)
        return signatures.flatten(signatures.names_in(outputs, "output"), tf.nest.flatten(outputs))

    def trace(self, call: Callable[..., Any] | None = None) -> Any:
        function = tf.function(lambda *flat: self.call_flat(flat, call), autograph=False)
        return function.get_concrete_function(*self.flat_specs)


def _awaits_weights(layer: keras.Layer) -> bool:
    return not layer.built and type(layer).build is not keras.Layer.build
