"""Lookups in many tables, gathered into as few ops as their tables allow."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_embeddingbag._inputs.arguments import blaming
from tf_embeddingbag._tables.kinds import table_of
from tf_embeddingbag._tables.table import pool_together


def embedding_bags(
    indices_list: Sequence[Any],
    params_list: Sequence[Any],
    weights_list: Sequence[Any] | None = None,
    combiner: str | Sequence[str] = "sum",
    name: str | None = None,
    *,
    padding_index: Any = None,
    max_norm: float | Sequence[float | None] | None = None,
    out_of_range: str | Sequence[str] = "error",
) -> list[tf.Tensor | tf.RaggedTensor]:
    """`embedding_bag` for many tables, in one op whose threads share the work of them all.

    >>> words, places = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[10.0], [20.0]])
    >>> pooled = embedding_bags([[[0, 1]], [[0, 1]]], [words, places], combiner=["sum", "max"])
    >>> [output.numpy().tolist() for output in pooled]
    [[[4.0, 6.0]], [[20.0]]]

    Args:
        indices_list: The ids of each lookup, in any of the forms that `embedding_bag` takes.
        params_list: The table of each lookup. They may differ in every way, and may repeat.
        weights_list: The weights of each lookup, or None for one that has none.
        combiner: As in `embedding_bag`: one for all lookups, or a list with one for each. So are
            `padding_index`, `max_norm` and `out_of_range`.
        name: A name scope for the ops.

    Returns:
        A list of what `embedding_bag` returns for each lookup.
    """
    count = len(_as_list("indices_list", indices_list))
    options: dict[str, Any] = {
        "combiner": combiner,
        "padding_index": padding_index,
        "max_norm": max_norm,
        "out_of_range": out_of_range,
    }
    tables = _as_list("params_list", params_list, count)
    weights = [None] * count if weights_list is None else weights_list
    weights = _as_list("weights_list", weights, count)
    for option, own in options.items():
        is_list = isinstance(own, (list, tuple))
        options[option] = _as_list(option, own, count) if is_list else [own] * count
    lookups = {}
    with tf.name_scope(name or "embedding_bags"):
        for i, indices in enumerate(indices_list):
            with blaming(label := f"Table {i}"):
                own = {option: column[i] for option, column in options.items()}
                lookups[label] = table_of(tables[i]).lookup(indices, weights[i], **own)
        return list(pool_together(lookups).values())


def _as_list(name: str, value: Any, count: int | None = None) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        raise TypeError(
            f"{name} must be a list with an item for each lookup, not a {type(value).__name__}."
        )
    if count not in (None, len(value)):
        raise ValueError(f"{name} has {len(value)} items, but indices_list has {count}.")
    return value
