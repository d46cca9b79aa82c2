"""Makes one call of an op, and has its outcome judged."""

import math
import types

import numpy as np
import tensorflow as tf

from tests.stress.fuzz import bags, damage, resources, retrieval, sums, tables, updates  # noqa: F401
from tests.stress.fuzz.cases import OPS, flip, pick
from tf_embeddingbag._framework.library import ops

_REFUSALS = (
    tf.errors.InvalidArgumentError,
    tf.errors.FailedPreconditionError,
    tf.errors.ResourceExhaustedError,
)
# TensorFlow's own, for types and attributes that do not fit an op's definition.
_MISFITS = (TypeError, ValueError)


def call(rng, name):
    """Returns whether the op accepted its arguments."""
    arguments = OPS[name].generate(rng)
    spoiled = pick(rng, [0, 1, 1, 1, 2, 3])
    for _ in range(spoiled):
        victim = pick(rng, list(arguments))
        arguments[victim] = damage.spoil(rng, arguments[victim])
    if "num_parts" in arguments:  # TensorFlow makes that many outputs before an op has its say.
        arguments["num_parts"] = min(arguments["num_parts"], 256)
    handles = {}

    def convert(value):
        if isinstance(value, resources.RESOURCES):
            if value not in handles:
                handles[value] = value.open(f"fuzz_{len(handles)}")
            return handles[value]
        return tf.constant(value) if isinstance(value, (np.ndarray, bytes)) else value

    given = {key: _map(convert, value) for key, value in arguments.items()}
    shapes = _infer_shapes(rng, name, given) if not rng.integers(8) else None
    try:
        results, refusal = getattr(ops, name)(**given), None
    except (*_REFUSALS, *_MISFITS) as error:
        refusal = error
    for resource, handle in handles.items():
        resource.read(handle)
        resources.destroy(handle)

    try:
        if refusal is None:
            _judge(name, results, shapes, arguments)
        else:
            assert spoiled, "Valid arguments were refused."
            assert isinstance(refusal, _MISFITS) or len(refusal.message) > 20, "No reason given."
            # An update of many tables may finish those whose own arguments are right.
            if not name.endswith("BagUpdate") or len(arguments["table"]) == 1:
                assert all(each.is_unchanged() for each in handles), "A refused call changed state."
    except Exception as error:
        outcome = f"raised {refusal!r}" if refusal else "accepted"
        raise AssertionError(f"{name} {outcome} with {arguments}") from error
    return refusal is None


def _map(function, value):
    return [function(each) for each in value] if isinstance(value, list) else function(value)


def _as_array(result):
    """NumPy refuses an empty array whose other axes are vast, so its shape stands in."""
    shape = tuple(result.shape)
    if 0 in shape and math.prod(filter(None, shape)) * result.dtype.size >= 2**63:
        return types.SimpleNamespace(shape=shape, size=0)
    return result.numpy()


def _judge(name, results, shapes, arguments):
    if isinstance(shapes, Exception):
        raise AssertionError("The kernel accepts what the shape function refuses.") from shapes
    for shape, result in zip(shapes or [], tf.nest.flatten(results), strict=False):
        assert shape.is_compatible_with(result.shape), f"The shape function promised {shape}."
    if results is not None and name != "DynamicTableHandle":
        results = tf.nest.map_structure(_as_array, results)
    with np.errstate(all="ignore"):
        OPS[name].judge(results, **arguments)


def _infer_shapes(rng, name, given):
    """What a graph expects of the outputs, or its error, when it knows part of the inputs."""

    def blur(value):
        if not isinstance(value, tf.Tensor):
            return value
        if value.dtype == tf.int64 and value.shape.rank <= 1 and flip(rng):
            return tf.constant(value.numpy())
        shape = [size if rng.integers(4) else None for size in value.shape]
        return tf.compat.v1.placeholder(value.dtype, shape if rng.integers(6) else None)

    with tf.Graph().as_default():
        blurred = {key: _map(blur, value) for key, value in given.items()}
        try:
            outputs = tf.nest.flatten(getattr(ops, name)(**blurred))
        except _MISFITS as error:
            return error
        return [output.shape for output in outputs if isinstance(output, tf.Tensor)]
