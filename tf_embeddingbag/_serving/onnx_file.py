"""Writes a signature as an ONNX file, through tf2onnx.

Tables go through the conversion as inputs, and become constants afterwards. So it makes no copies
of them, and meets no limit of 2 GB.
"""

import contextlib
import glob
import logging
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.serving.recipe import Recipe, recipe
from tf_embeddingbag._framework import files
from tf_embeddingbag._serving import scopes
from tf_embeddingbag._serving.endpoint import Endpoint

_OPSET = 18
# Of a protocol buffer's 2 GB, the rest is for the graph.
_MAX_INLINE_BYTES = 2**31 - 2**20
_ALIGNMENT = 1 << 16  # So that a runtime can map a table into memory.
_REMEDY = "Do that before the model, or export it as a SavedModel."


def write(endpoint: Endpoint, path: str) -> None:
    try:
        import tf2onnx

        from tf_embeddingbag._serving import onnx_ops
    except ImportError as error:
        raise ImportError(f"For ONNX, run: pip install 'tf2onnx>=1.17'. ({error})") from error
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a directory. Name a file, such as model.onnx.")
    tables = _Tables()
    with scopes.stock_ops(Recipe(stand_in=tables.note)) as copies:
        _refuse_what_onnx_lacks(endpoint.trace(), copies)

        def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            count = len(endpoint.flat_specs)
            with recipe.set_to(Recipe(stand_in=tables.bound_to(tensors[count:]))):
                return endpoint.call_flat(tensors[:count])

        function, specs = tf.function(call, autograph=False), endpoint.flat_specs + tables.specs()
        with _failures_raised():
            model, _ = tf2onnx.convert.from_function(
                function, specs, opset=_OPSET, custom_op_handlers=onnx_ops.HANDLERS
            )
        _embed_captures(model, function.get_concrete_function(*specs))
        _check(model)
        _save(model, tables.arrays, Path(path))


def _embed_captures(model: Any, function: Any) -> None:
    """tf2onnx takes a tensor that was made outside the trace for one more input."""
    import onnx

    captured = {inner.name: outer for outer, inner in function.graph.captures}
    for given in [each for each in model.graph.input if each.name in captured]:
        model.graph.input.remove(given)
        array = np.asarray(captured[given.name].numpy())
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, given.name))


class _Tables:
    """One trace notes which there are, and the next reads them from its arguments."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, bool], str] = {}
        self.arrays: dict[str, Any] = {}

    def note(self, variable: tf.Variable, floats: slice | None) -> tf.Tensor:
        key = id(variable), floats is None
        name = self._names.setdefault(key, f"embeddingbag_{len(self._names)}")
        if name not in self.arrays:
            with tf.init_scope():
                array = np.asarray(variable.read_value_no_copy())
            if floats is not None:
                array = np.ascontiguousarray(array[:, floats]).view(np.float32)
            self.arrays[name] = array
        return tf.raw_ops.Empty(shape=self.arrays[name].shape, dtype=self.arrays[name].dtype)

    def specs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec(own.shape, own.dtype, name) for name, own in self.arrays.items()]

    def bound_to(self, tensors: Any) -> Any:
        by_name = dict(zip(self.arrays, tensors, strict=True))
        return lambda variable, floats: by_name[self._names[id(variable), floats is None]]


def _refuse_what_onnx_lacks(function: Any, copies: dict[Any, Any]) -> None:
    bodies = function.graph.as_graph_def().library.function
    if any(body.attr["_XlaMustCompile"].b for body in bodies):
        raise ValueError("ONNX has no use for XLA. Export the function without jit_compile=True.")
    for storage in copies:
        options = storage.options
        if options.key_dtype == tf.string:
            raise ValueError(
                "ONNX cannot hash strings as a dynamic table does. Give the table integer keys, or "
                "export the model as a SavedModel."
            )
        if options.unseen == "initial":
            raise ValueError(
                'ONNX cannot make the first value of an unseen key. Give the table unseen="zeros", '
                '"skip" or "shared", or export the model as a SavedModel.'
            )
    if any(
        own.dtype == tf.bfloat16 for op in function.graph.get_operations() for own in op.outputs
    ):
        raise ValueError(
            "ONNX's runtimes cannot compute in bfloat16. Load the weights into a float32 model, or "
            "export this one as a SavedModel."
        )


@contextlib.contextmanager
def _failures_raised() -> Iterator[None]:
    """tf2onnx only logs what it cannot convert, and returns a model that no runtime loads."""
    logger, errors = logging.getLogger("tf2onnx.tfonnx"), []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage().splitlines()[0])
        return record.levelno < logging.ERROR

    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if errors:
        raise ValueError(f"Part of the model has no form in ONNX: {errors[-1]}. {_REMEDY}")


def _check(model: Any) -> None:
    import onnx

    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"Part of the model has no form in ONNX: {error} {_REMEDY}") from error


def _save(model: Any, tables: dict[str, Any], path: Path) -> None:
    """A file of tables has a new name each time, so the old model stays whole until replaced."""
    import onnx

    data = path.with_name(f"{path.name}.{uuid.uuid4().hex}.data")
    is_large = model.ByteSize() + sum(own.nbytes for own in tables.values()) > _MAX_INLINE_BYTES
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        partial = stack.enter_context(files.replacing_file(path))
        if is_large:
            file = stack.enter_context(stack.enter_context(files.replacing_file(data)).open("wb"))
        for given in [each for each in model.graph.input if each.name in tables]:
            model.graph.input.remove(given)
            array, dtype = tables[given.name], given.type.tensor_type.elem_type
            tensor = model.graph.initializer.add(name=given.name, dims=array.shape, data_type=dtype)
            if not is_large:
                tensor.raw_data = array.tobytes()
                continue
            offset = file.seek(-file.tell() % _ALIGNMENT, 1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": offset, "length": file.write(array.data)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        partial.write_bytes(model.SerializeToString())
    for older in set(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 32}.data")) - {data}:
        older.unlink()
