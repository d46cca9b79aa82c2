"""Lookups in many tables, gathered into as few ops as their tables allow."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_embeddingbag import _private_api
from tf_embeddingbag._inputs import AnyTensor
from tf_embeddingbag._native import Request
from tf_embeddingbag._sources import source_of


class Lookup(NamedTuple):
    """The arguments of one call of `embedding_bag`, not yet checked."""

    indices: Any
    params: Any
    weights: Any
    combiner: str
    padding_index: Any
    max_norm: float | None
    out_of_range: str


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
    options = {
        "combiner": combiner,
        "padding_index": padding_index,
        "max_norm": max_norm,
        "out_of_range": out_of_range,
    }
    columns = [
        indices_list,
        _as_list("params_list", params_list, count),
        [None] * count if weights_list is None else _as_list("weights_list", weights_list, count),
        *(
            _as_list(option, value, count) if isinstance(value, (list, tuple)) else [value] * count
            for option, value in options.items()
        ),
    ]
    lookups = {f"Table {i}": Lookup(*row) for i, row in enumerate(zip(*columns, strict=True))}
    with tf.name_scope(name or "embedding_bags"):
        return list(pool_together(lookups).values())


def pool_together(lookups: dict[str, Lookup]) -> dict[str, AnyTensor]:
    """The keys are what errors call the lookups. The result has them in the same order."""
    outputs = dict.fromkeys(lookups)
    calls = collections.defaultdict(list)
    for label, (indices, params, weights, *options) in lookups.items():
        with blaming(label):
            source = source_of(params)
            bags, pooling = source.prepare(indices, weights, *options)
            if (key := source.op_key()) is None:
                outputs[label] = bags.restore(source.pool(bags, pooling))
            else:
                # Eagerly, a gradient could not tell which results of one op the loss leaves out.
                is_apart = tf.executing_eagerly() and _private_api.is_recording()
                calls[label if is_apart else key].append((source, Request(bags, pooling, label)))

    for call in calls.values():
        sources, requests = zip(*call, strict=True)
        results = sources[0].pool_all(sources, requests)
        for request, pooled in zip(requests, results, strict=True):
            outputs[request.label] = request.bags.restore(pooled)
    return outputs


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    """Says which of many lookups has a bad argument."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{label}: {error}",)
        raise


def _as_list(name: str, value: Any, count: int | None = None) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        raise TypeError(
            f"{name} must be a list with an item for each lookup, not a {type(value).__name__}."
        )
    if count not in (None, len(value)):
        raise ValueError(f"{name} has {len(value)} items, but indices_list has {count}.")
    return value
