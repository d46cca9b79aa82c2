"""Calls kernels/tensorflow/xla from a function that XLA compiles, through its FFI."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.saved_model import save_context

from tf_embeddingbag._framework import xla_graphs
from tf_embeddingbag._framework.library import has_xla_handlers
from tf_embeddingbag._framework.scoped import Scoped
from tf_embeddingbag._framework.tracing import is_tracing_for_xla

wants_stock_ops = Scoped(False)

_ELEMENTS = {tf.float16: "f16", tf.bfloat16: "bf16", tf.float32: "f32", tf.float64: "f64"}
_ELEMENTS |= {tf.bool: "i1", tf.complex64: "complex<f32>", tf.complex128: "complex<f64>"}
for _bits in (8, 16, 32, 64):
    _ELEMENTS |= {
        tf.as_dtype(f"int{_bits}"): f"i{_bits}",
        tf.as_dtype(f"uint{_bits}"): f"ui{_bits}",
    }


class Result(NamedTuple):
    dtype: tf.DType
    sizes: Sequence[Any]  # Integers, or tensors that are constant once all shapes are known.


def is_possible() -> bool:
    """Whether this trace is for XLA on a CPU. What is saved must load without this package."""
    if not (is_tracing_for_xla() and has_xla_handlers()) or wants_stock_ops.get():
        return False
    # `tf.vectorized_map` would run the call in a loop, and drop a custom gradient.
    is_vectorized = any("loop_body" in graph.get_name_scope() for graph in xla_graphs.open_graphs())
    is_on_cpu = all(each.device_type.endswith("CPU") for each in tf.config.list_logical_devices())
    return is_on_cpu and not is_vectorized and not save_context.in_save_context()


def sizes_of(tensor: Any) -> list[Any]:
    """Static ones where they are known."""
    if tensor.shape.is_fully_defined():
        return list(tensor.shape)
    shape = tf.shape(tensor, tf.int64)
    return [shape[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def shape_carrier(sizes: Sequence[Any]) -> tf.Tensor:
    """Has no elements, and these sizes after its first axis."""
    carrier = tf.zeros([0, *(s if isinstance(s, int) else tf.cast(s, tf.int64) for s in sizes)])
    carrier.set_shape([0, *(size if isinstance(size, int) else None for size in sizes)])
    return carrier


def call(
    handler: str,
    operands: Sequence[tf.Tensor],
    options: Sequence[Sequence[Any]],
    results: Sequence[Result | int],
) -> list[tf.Tensor]:
    """`options` go as rows of text. A result that is a number is that operand, changed in place."""
    xla_graphs.write_variables_last(_commit)
    return _call(handler, operands, options, results)


def _call(
    handler: str, operands: Sequence[tf.Tensor], options: Sequence[Any], results: Sequence[Any]
) -> list[tf.Tensor]:
    aliases = tuple((i, own) for i, own in enumerate(results) if isinstance(own, int))
    wanted = [
        Result(operands[own].dtype, sizes_of(operands[own])) if isinstance(own, int) else own
        for own in results
    ]
    carriers = [shape_carrier(result.sizes) for result in wanted]
    dtypes, shapes = [result.dtype for result in wanted], [each.shape[1:] for each in carriers]
    text = "\n".join("\t".join(" ".join(str(cell).split()) for cell in row) for row in options)
    module = _module(
        f'handler = "{handler}", options = "{"".join(map(_escaped, text.encode()))}"',
        tuple(_type(each.shape, each.dtype) for each in operands),
        tuple(zip(map(tuple, shapes), dtypes, strict=True)),
        aliases,
    )
    arguments = [*operands, *carriers]
    outputs = xla.call_module(
        arguments, version=9, module=module, Tout=dtypes, Sout=shapes, platforms=["CPU"]
    )
    for output, shape in zip(outputs, shapes, strict=True):
        output.set_shape(shape)
    return list(outputs)


def once_there(tensor: tf.Tensor, others: Sequence[tf.Tensor]) -> tf.Tensor:
    """The same tensor, after the others. XLA pays no heed to control dependencies."""
    return _commit([tensor], [tensor], list(others))[0]


def _commit(old: list[tf.Tensor], new: list[tf.Tensor], after: list[tf.Tensor]) -> list[tf.Tensor]:
    return _call("commit", [*old, *new, *after], [], range(len(old)))


def _escaped(byte: int) -> str:
    return f"\\{byte:02X}"


def _type(shape: Any, dtype: tf.DType) -> str:
    sizes = ("?" if size is None else str(size) for size in shape)
    return f"tensor<{'x'.join([*sizes, _ELEMENTS[dtype]])}>"


@functools.lru_cache(maxsize=256)
def _module(
    attributes: str,
    operands: tuple[str, ...],
    results: tuple[tuple[Any, tf.DType], ...],
    aliases: tuple[tuple[int, int], ...],
) -> bytes:
    """StableHLO for the call. XLA works out each result's shape from that of its carrier."""
    parameters = {f"%operand{i}": kind for i, kind in enumerate(operands)}
    arguments, lines = dict(parameters), list[str]()
    for i, (shape, _) in enumerate(results):
        parameters[f"%carrier{i}"] = carrier = _type((0, *shape), tf.float32)
        arguments[f"%shape{i}"] = _type([len(shape)], tf.int32)
        lines += _shape_of_carrier(i, carrier, len(shape))
    outputs = ", ".join(_type(*result) for result in results)
    names = ", ".join(f"%result{i}" for i in range(len(results)))
    shapes = list(range(len(operands), len(arguments)))
    aliased = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[i] if results[1:] else []}, "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for i, operand in aliases
    )
    text = f"""
    module attributes {{jax.uses_shape_polymorphism = true}} {{
      func.func public @main({", ".join(map(": ".join, parameters.items()))}) -> ({outputs}) {{
        {" ".join(lines)}
        {names} = stablehlo.custom_call @tf_embeddingbag({", ".join(arguments)}) {{
          api_version = 4 : i32,
          backend_config = {{{attributes}}},
          indices_of_shape_operands = dense<{shapes}> : tensor<{len(shapes)}xi64>,
          output_operand_aliases = [{aliased}]
        }} : ({", ".join(arguments.values())}) -> ({outputs})
        return {names} : {outputs}
      }}
    }}"""
    return bytes(stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version()))


def _shape_of_carrier(i: int, carrier: str, rank: int) -> Iterator[str]:
    """Defines `%shape{i}`."""
    if rank == 0:
        yield f"%shape{i} = stablehlo.constant dense<> : tensor<0xi32>"
        return
    for axis in range(rank):
        size = f"stablehlo.get_dimension_size %carrier{i}, dim = {axis + 1}"
        yield f"%size{i}_{axis} = {size} : ({carrier}) -> tensor<i32>"
        part = f"stablehlo.reshape %size{i}_{axis}"
        yield f"%part{i}_{axis} = {part} : (tensor<i32>) -> tensor<1xi32>"
    parts = ", ".join(f"%part{i}_{axis}" for axis in range(rank))
    kinds = ", ".join(["tensor<1xi32>"] * rank)
    yield f"%shape{i} = stablehlo.concatenate {parts}, dim = 0 : ({kinds}) -> tensor<{rank}xi32>"
