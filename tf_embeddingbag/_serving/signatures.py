"""A model's inputs and outputs as the dense, named tensors of a serving signature."""

import re
from typing import Any

import keras
import tensorflow as tf

from tf_embeddingbag._framework import keras_layers


def input_signature_of(model: Any) -> tuple[list[Any], list[str]]:
    """The specs for the one argument of a model that was built on inputs, and their names."""
    if not getattr(model, "inputs", None):
        raise ValueError(
            "The model was not built on a keras.Input, so pass input_signature: a list with "
            "the specs for each argument that it is called with."
        )
    inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    return [tf.nest.map_structure(_spec_of, inputs)], names_in(inputs, "input")


def names_in(structure: Any, fallback: str) -> list[str]:
    """For each leaf its keys in dicts, or else the name of its input or spec, or else its place.

    They are in the order of `tf.nest`, which sorts an `OrderedDict` where `keras.tree` does not.
    """
    names = []
    for i, (path, leaf) in enumerate(keras_layers.flatten_with_tuple_paths(structure)):
        if any(isinstance(step, str) for step in path):
            first = next(k for k, step in enumerate(path) if isinstance(step, str))
            names.append("_".join(map(str, path[first:])))
        else:
            own = leaf.name if isinstance(leaf, (keras.KerasTensor, tf.TensorSpec)) else None
            names.append(own or f"{fallback}_{i}")
    return [re.sub(r"\W", "_", name, flags=re.ASCII) for name in names]


def flatten(names: list[str], leaves: list[Any]) -> dict[str, Any]:
    """For tensors and specs alike."""
    pairs = [
        pair
        for name, leaf in zip(names, leaves, strict=True)
        for pair in zip(_part_names(name, leaf), tf.nest.flatten(leaf, True), strict=True)
    ]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"These names are not all different: {[name for name, _ in pairs]}.")
    return dict(pairs)


def _part_names(name: str, leaf: Any) -> list[str]:
    if isinstance(leaf, (tf.SparseTensor, tf.SparseTensorSpec)):
        return [f"{name}_{part}" for part in ("indices", "values", "dense_shape")]
    if isinstance(leaf, (tf.RaggedTensor, tf.RaggedTensorSpec)):
        deeper = [f"{name}_row_splits_{axis}" for axis in range(1, leaf.ragged_rank)]
        return [f"{name}_values", f"{name}_row_splits", *deeper]
    count = len(tf.nest.flatten(leaf, expand_composites=True))
    return [name] if count == 1 else [f"{name}_{i}" for i in range(count)]


def _spec_of(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if tensor.ragged:
        # By default Keras's ragged axes end with the last one of unknown size.
        last = max(axis for axis, size in enumerate(tensor.shape) if size is None)
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, tensor.ragged_rank or max(last, 1))
    return (tf.SparseTensorSpec if tensor.sparse else tf.TensorSpec)(tensor.shape, tensor.dtype)
