"""The lists of gradients and weights that users give an optimizer."""

from collections.abc import Iterable, Sequence
from typing import Any

from tf_embeddingbag._framework.slices import concat, is_sparse
from tf_embeddingbag._framework.tf_variables import carrier_or_same
from tf_embeddingbag._tables.table import TableOwner


def join_pairs(grads: Sequence[Any], variables: Iterable[Any] | None) -> tuple[Any, Any]:
    """Lists each weight that stands for a table once, with all of its gradients."""
    if variables is None or len(variables := list(variables)) != len(grads):  # For Keras to judge.
        return grads, variables
    joined: dict[Any, tuple[Any, dict[int, Any]]] = {}
    for i, (gradient, given) in enumerate(zip(grads, variables, strict=True)):
        weight = carrier_or_same(given)
        key = (id(weight),) if isinstance(weight, TableOwner) and is_sparse(gradient) else i
        # A tape that is asked for a table once for each lookup repeats its whole gradient.
        joined.setdefault(key, (weight, {}))[1][id(gradient)] = gradient
    entries = joined.values()
    return [concat(*own.values()) for _, own in entries], [weight for weight, _ in entries]
