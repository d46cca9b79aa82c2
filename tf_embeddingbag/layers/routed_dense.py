"""The RoutedDense layer."""

import random
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._backends.choice import MayRefuseXla
from tf_embeddingbag._framework.keras_layers import Keras3Layer
from tf_embeddingbag._functions.routed import output_shape, routed_matmul
from tf_embeddingbag._inputs.arguments import integer
from tf_embeddingbag._inputs.ids import check_id_dtype


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class RoutedDense(MayRefuseXla, Keras3Layer):
    """Many `Dense` layers in one, of which each row goes through the one that its route names.

    >>> layer = RoutedDense(units=16, num_routes=4, activation="relu")
    >>> layer(tf.ones([3, 8]), tf.constant([2, 0, 2])).shape
    TensorShape([3, 16])

    Args:
        units: The width of the output.
        num_routes: The number of matrices. Routes are in `[0, num_routes)`.
        activation: As in `keras.layers.Dense`; so is `use_bias`.
        kernel_initializer: Draws each route's matrix apart; `bias_initializer` likewise.
        kernel_regularizer: For the whole kernel, `[num_routes, in, units]`; so is its constraint.
        bias_regularizer: For the whole bias, `[num_routes, units]`; so is its constraint.

    Call arguments:
        inputs: `[..., in]`.
        routes: Integers `[...]`, one for each row of `inputs`.
    """

    def __init__(
        self,
        units: int,
        num_routes: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        *,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = integer("units", units)
        self.num_routes = integer("num_routes", num_routes)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.supports_masking = True

    def build(self, inputs_shape: Any) -> None:
        if len(inputs_shape) == 0 or inputs_shape[-1] is None:
            raise ValueError(f"inputs must be [..., in] with a known width, not {inputs_shape}.")
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.num_routes, inputs_shape[-1], self.units),
            initializer=_EachRoute(self.kernel_initializer),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.num_routes, self.units),
                initializer=_EachRoute(self.bias_initializer),
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def call(self, inputs: Any, routes: Any) -> tf.Tensor:
        return self.activation(routed_matmul(inputs, self.kernel, routes, self.bias))

    def compute_output_shape(self, inputs_shape: Any) -> tuple[int | None, ...]:
        return (*inputs_shape[:-1], self.units)

    def compute_output_spec(self, inputs: Any, routes: Any) -> keras.KerasTensor:
        check_id_dtype(tf.as_dtype(routes.dtype), "routes")
        shapes = (tf.TensorShape(tensor.shape) for tensor in (inputs, self.kernel, routes))
        return keras.KerasTensor(tuple(output_shape(*shapes)), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "num_routes": self.num_routes,
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }


class _EachRoute(keras.initializers.Initializer):
    """Draws along the first axis. Keras would count that axis in the fans, and scale too low."""

    def __init__(self, initializer: Any) -> None:
        self._draw = initializer

    def __call__(self, shape: Any, dtype: Any = None) -> tf.Tensor:
        initializers = [self._draw] * shape[0]
        # With an integer seed, given or made up, an initializer draws the same at every call.
        seed = getattr(self._draw, "seed", None)
        if isinstance(seed, int):
            seeds, config = random.Random(seed), self._draw.get_config()
            initializers = [
                each.from_config({**config, "seed": seeds.getrandbits(31)}) for each in initializers
            ]
        return tf.stack([initializer(shape[1:], dtype=dtype) for initializer in initializers])
