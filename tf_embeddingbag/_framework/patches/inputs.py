"""How a functional model converts its inputs, before any layer sees them.

Keras fills the gaps of a `SparseTensor` with id 0 and casts to the type of the `Input`, both
without a word.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional

from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._framework.patching import wrap
from tf_embeddingbag._inputs.ids import cast_exactly, padded_message
from tf_embeddingbag._inputs.tensors import AnyTensor, cast
from tf_embeddingbag._tables.sharing import SharingLayer
from tf_embeddingbag.layers import MultiEmbeddingBag
from tf_embeddingbag.layers._lookup_layer import LookupLayer

_LOOKUPS = (LookupLayer, MultiEmbeddingBag)
# They map sparse ids to sparse ids.
_MAPPERS = (keras.layers.Hashing, keras.layers.IntegerLookup, keras.layers.StringLookup)


@dataclasses.dataclass
class _Route:
    """What becomes of an input on its way to our layers, as ids."""

    readers: list[SharingLayer] = dataclasses.field(default_factory=list)
    keeps_zeros: bool = True
    can_stay_sparse: bool = True
    # The other arguments of the lookups, among them the weights of these ids.
    beside: set[int] = dataclasses.field(default_factory=set)

    @classmethod
    def of(cls, model: keras.Model, source: keras.KerasTensor) -> "_Route":
        route, derived = cls(), {id(source)}
        for operation, inputs, outputs in _steps_of(model):
            if not (taken := [tensor for tensor in inputs if id(tensor) in derived]):
                continue
            layers = keras_layers.all_layers(operation)
            readers = [layer for layer in layers if isinstance(layer, SharingLayer)]
            if not all(map(_is_float, taken)):  # Floats are weights, or other features.
                route.readers += readers
            if isinstance(operation, _LOOKUPS):
                route.beside |= set(map(id, inputs))
                continue
            route.can_stay_sparse &= _keeps_ids_sparse(operation)
            ids = {id(output) for output in outputs if not _is_float(output)}
            route.keeps_zeros &= not ids or type(operation).__name__ == "Cast"
            derived |= ids
        return route

    def leaves_gaps_out(self) -> bool:
        """Whether the dense form is right too."""
        lookups = [layer for layer in self.readers if isinstance(layer, LookupLayer)]
        are_padded = all({0, ""} & set(layer._paddings()) for layer in lookups)
        return self.keeps_zeros and bool(lookups) and are_padded

    def keeps_sparse(self) -> bool:
        """Not where the dense form is right, so that dense weights can go with it."""
        return self.can_stay_sparse and not self.leaves_gaps_out()


def _keeps_ids_sparse(operation: Any) -> bool:
    return isinstance(operation, _MAPPERS) and operation.output_mode == "int"


def _is_float(tensor: Any) -> bool:
    return bool(tf.as_dtype(tensor.dtype).is_floating)


def _routes_of(model: keras.Model) -> list[_Route]:
    if "_routes_of_ids" not in vars(model):  # Set directly, or Keras would track and save the list.
        vars(model)["_routes_of_ids"] = [_Route.of(model, source) for source in model.inputs]
    return list(vars(model)["_routes_of_ids"])


@wrap(Functional, "_convert_inputs_to_tensors")
def _convert(convert: Any, model: keras.Model, flat_inputs: list[Any]) -> list[Any]:
    cases = list(zip(flat_inputs, model.inputs, _routes_of(model), strict=False))
    given = [_checked(*case) for case in cases]
    converted: list[Any] = convert(model, given)
    for i in _staying_sparse(cases):
        converted[i] = cast(given[i], tf.as_dtype(model.inputs[i].dtype))
    for before, after, source in zip(given, converted, model.inputs, strict=False):
        if isinstance(before, tf.SparseTensor) and isinstance(after, tf.Tensor):
            after._padded_by_input = source.name  # For a lookup in a layer of the user's own.
    return converted


def _checked(value: Any, source: keras.KerasTensor, route: _Route) -> Any:
    if not route.readers or not isinstance(value, AnyTensor):
        return value
    is_filled = _would_be_filled(value, source) and not route.keeps_sparse()
    if is_filled and not route.leaves_gaps_out():
        raise ValueError(padded_message(source.name))
    dtype = tf.as_dtype(source.dtype)
    may_change = value.dtype.is_floating or (
        value.dtype.is_integer and value.dtype.size > dtype.size
    )
    return cast_exactly(value, dtype) if dtype.is_integer and may_change else value


def _would_be_filled(value: Any, source: keras.KerasTensor) -> bool:
    return isinstance(value, tf.SparseTensor) and not source.sparse


def _staying_sparse(cases: list[tuple[Any, keras.KerasTensor, _Route]]) -> Iterator[int]:
    """The positions of such ids, and of their weights."""
    filled = {i: case for i, case in enumerate(cases) if _would_be_filled(*case[:2])}
    routes = {i: route for i, (_, _, route) in filled.items() if route.readers}
    routes = {i: route for i, route in routes.items() if route.keeps_sparse()}
    for i, (_, source, _) in filled.items():
        is_weights = _is_float(source) and any(id(source) in own.beside for own in routes.values())
        if i in routes or is_weights:
            yield i


def _steps_of(model: Any) -> Iterator[tuple[Any, list[Any], list[Any]]]:
    """Each operation of a functional model with its input and output tensors, in running order."""
    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if not node.is_input:
                yield node.operation, node.input_tensors, node.outputs
