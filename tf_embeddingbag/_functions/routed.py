"""Routed matmul."""

from typing import Any

import tensorflow as tf

from tf_embeddingbag._backends.choice import choose_backend
from tf_embeddingbag._inputs.ids import as_ids
from tf_embeddingbag._inputs.tensors import TABLE_DTYPES, check_dtype, require_dense


def routed_matmul(x: Any, weights: Any, routes: Any, bias: Any = None) -> tf.Tensor:
    """Multiplies each row of `x` by the matrix that its route names.

    >>> weights = [[[1.0], [0.0]], [[9.0], [9.0]], [[1.0], [2.0]]]
    >>> routed_matmul([[1.0, 2.0], [3.0, 4.0]], weights, routes=[2, 0]).numpy().tolist()
    [[5.0], [3.0]]

    Args:
        x: `[..., in]`, of the type of `weights`.
        weights: `[num_routes, in, out]`, of float16, bfloat16, float32 or float64.
        routes: Integers `[...]` in `[0, num_routes)`, one for each row of `x`.
        bias: `[num_routes, out]`, of the type of `weights`.

    Returns:
        `[..., out]`, whose row i is `x[i] @ weights[routes[i]] + bias[routes[i]]`.

    Raises:
        tf.errors.InvalidArgumentError: A route is outside the range. Under XLA its row is NaN.
    """
    with tf.name_scope("routed_matmul"):
        weights = _as_floats(weights, "weights", getattr(x, "dtype", None))
        x = _as_floats(x, "x", weights.dtype)
        bias = None if bias is None else _as_floats(bias, "bias", weights.dtype)
        routes = require_dense(as_ids(routes, "routes"), "routes")
        for name, tensor in (("x", x), ("bias", bias)):
            if tensor is not None and tensor.dtype != weights.dtype:
                raise TypeError(
                    f"{name} must have the type of weights, {weights.dtype.name}, "
                    f"not {tensor.dtype.name}."
                )
        output_shape(x.shape, weights.shape, routes.shape)
        if bias is not None and not bias.shape.is_compatible_with(weights.shape.with_rank(3)[::2]):
            raise ValueError(
                f"bias must be [routes, out], {weights.shape[::2]}, but has shape {bias.shape}."
            )
        return choose_backend(weights.device).routed_matmul(x, weights, routes, bias)


def output_shape(x: tf.TensorShape, weights: tf.TensorShape, routes: tf.TensorShape) -> Any:
    """Raises ValueError unless the shapes fit together."""
    if x.rank == 0 or not weights.is_compatible_with([None, x[-1], None]):
        raise ValueError(
            "x must be [..., in] and weights [routes, in, out], but they have the shapes "
            f"{x} and {weights}."
        )
    if not routes.is_compatible_with(x[:-1]):
        raise ValueError(
            f"routes must have the shape of x without its last axis, {x[:-1]}, "
            f"but has shape {routes}."
        )
    return routes.merge_with(x[:-1]).concatenate([weights[2]])


def _as_floats(value: Any, name: str, hint: Any) -> tf.Tensor:
    """Lists take the type of the hint. Whatever has a type of its own keeps it."""
    if hint is None or hasattr(value, "dtype") or tf.as_dtype(hint) not in TABLE_DTYPES:
        hint = None if hasattr(value, "dtype") else tf.float32
    tensor = tf.convert_to_tensor(require_dense(value, name), dtype_hint=hint)
    check_dtype(tensor.dtype, name)
    return tensor
