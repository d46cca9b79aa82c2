"""What a lookup means, in float64 NumPy, one bag at a time."""

import numpy as np


def lookup(table, ids, splits, weights, upstream, combiner, padding_index=None, max_norm=None):
    """Returns the output, the table's gradient and the weights' gradient.

    Ids outside the table are left out, like padding.
    """
    table, upstream = np.asarray(table, np.float64), np.asarray(upstream, np.float64)
    weights = np.ones(len(ids)) if weights is None else np.asarray(weights, np.float64)
    output = np.zeros_like(upstream)
    table_gradient = np.zeros_like(table)
    weights_gradient = np.zeros_like(weights)
    counts = (ids >= 0) & (ids < len(table)) & (ids != padding_index)

    for bag in range(len(splits) - 1):
        at = splits[bag] + np.flatnonzero(counts[splits[bag] : splits[bag + 1]])
        if len(at) == 0:
            continue
        rows = _clip(table[ids[at]], max_norm)
        pooled, row_gradients, weights_gradient[at] = _pool(
            rows, weights[at, None], upstream[bag], combiner
        )
        output[bag] = pooled
        np.add.at(table_gradient, ids[at], _unclip(row_gradients, table[ids[at]], max_norm))
    return output, table_gradient, weights_gradient


def _pool(rows, weights, upstream, combiner):
    if combiner == "max":
        wins = np.arange(len(rows))[:, None] == np.argmax(weights * rows, axis=0)
        return (weights * rows).max(0), wins * weights * upstream, (wins * rows) @ upstream
    divisor = {"sum": 1, "mean": weights.sum(), "sqrtn": np.sqrt((weights**2).sum())}[combiner]
    if divisor == 0:
        return 0, np.zeros_like(rows), 0
    slope = {"sum": 0, "mean": 1, "sqrtn": weights / divisor}[combiner]
    pooled = (weights * rows).sum(0) / divisor
    return pooled, weights * upstream / divisor, (rows - slope * pooled) @ upstream / divisor


def _clip(rows, max_norm):
    if max_norm is None:
        return rows
    return rows * max_norm / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), max_norm)


def _unclip(gradients, rows, max_norm):
    if max_norm is None:
        return gradients
    norms = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), max_norm)
    along = rows * (rows * gradients).sum(1, keepdims=True) / norms**2
    return np.where(norms > max_norm, (gradients - along) * max_norm / norms, gradients)
