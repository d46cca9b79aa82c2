"""The commonest eager lookups, without the Python that takes five times as long as they do.

It takes only what needs no conversion. All else, and every error, is left to the general way.
"""

import functools
from typing import Any

import tensorflow as tf

from tf_embeddingbag._framework import eager
from tf_embeddingbag._framework.xla_calls import wants_stock_ops
from tf_embeddingbag._inputs.pooling import COMBINERS
from tf_embeddingbag._inputs.tensors import TABLE_DTYPES, accumulator_dtype

_16_BITS = tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum
_FLOAT32 = tf.float32.as_datatype_enum


def try_to_pool(ids: Any, params: Any, weights: Any, combiner: Any, padding: Any) -> Any:
    """As `embedding_bag`, or else None."""
    if not eager.is_unobserved() or wants_stock_ops.get() or type(combiner) is not str:
        return None
    if (table := eager.open_matrix(params)) is None or type(padding) not in (int, type(None)):
        return None
    is_ragged = type(ids) is tf.RaggedTensor and weights is None and ids.shape.rank == 2
    inputs = [table[0], ids.values, ids.row_splits] if is_ragged else [table[0], ids]
    if weights is not None:
        inputs.append(_widened(weights))
    attributes = _attributes(eager.types_of(inputs), table[1], is_ragged, combiner, padding)
    return attributes and eager.try_to_run("EagerEmbeddingBag", inputs, attributes)


def _widened(weights: Any) -> Any:
    """A model in 16 bits has such weights, which the kernels take in 32."""
    if (types := eager.types_of([weights])) is None or types[0] not in _16_BITS:
        return weights
    return eager.try_to_run("Cast", [weights], ("SrcT", *types, "DstT", _FLOAT32))


@functools.lru_cache(maxsize=256)
def _attributes(
    types: tuple[int, ...] | None, element: int, is_ragged: bool, combiner: str, padding: int | None
) -> tuple[Any, ...] | None:
    """None if the op is not for such a call."""
    if types is None or tf.config.get_visible_devices("GPU") or combiner not in COMBINERS:
        return None
    dtype, ids, *others = map(tf.as_dtype, (element, *types[1:]))
    if dtype not in TABLE_DTYPES or ids not in (tf.int32, tf.int64) or combiner == "max":
        return None
    if others not in ([], [tf.int64 if is_ragged else accumulator_dtype(dtype)]):
        return None
    if padding is not None and not tf.int64.min <= padding <= tf.int64.max:
        return None
    options = () if combiner == "sum" else ("combiner", combiner)
    paddings = () if padding is None else ("padding_index", [padding])
    return ("Tinputs", list(types), "T", element, *options, *paddings)
