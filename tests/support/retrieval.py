"""Retrieval in float64 NumPy, with every score in one matrix."""

import numpy as np


def unit(vectors):
    """Returns them at unit length, and a function from their gradient to that of the given ones."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    norms = np.where(norms > 0, norms, 1)
    scaled = vectors / norms
    return scaled, lambda grad: (grad - scaled * (grad * scaled).sum(-1, keepdims=True)) / norms


def softmax_loss(queries, targets, table, upstream, negatives=None, expected=1.0, **options):
    """The losses, and the gradients of the queries and the table."""
    temperature = options.get("temperature", 1.0)
    (queries, to_queries), (table, to_table) = (
        unit(own) if options.get("normalize") else (own, lambda grad: grad)
        for own in (np.asarray(queries, np.float64), np.asarray(table, np.float64))
    )
    negatives = np.arange(len(table)) if negatives is None else negatives
    scores, each = queries @ table.T / temperature, np.arange(len(queries))
    others = scores[:, negatives] - np.log(expected)
    logits = np.column_stack(
        [scores[each, targets], np.where(negatives == targets[:, None], -np.inf, others)]
    )
    totals = np.logaddexp.reduce(logits, axis=1)
    odds = np.exp(logits - totals[:, None])
    of_scores = np.zeros_like(scores)
    np.add.at(of_scores.T, negatives, odds[:, 1:].T)
    of_scores[each, targets] += odds[:, 0] - 1
    of_scores *= upstream[:, None] / temperature
    return totals - logits[:, 0], to_queries(of_scores @ table), to_table(of_scores.T @ queries)


def top_k(queries, table, k, exclude=None, normalize=False, keys=None):
    queries, table = np.asarray(queries, np.float64), np.asarray(table, np.float64)
    keys = np.arange(len(table)) if keys is None else np.asarray(keys)
    scores = unit(queries)[0] @ unit(table)[0].T if normalize else queries @ table.T
    best, ids = np.full([len(queries), k], -np.inf), np.full([len(queries), k], -1)
    for i, own in enumerate(scores):
        order = np.lexsort([keys, -own])
        is_kept = (own > -np.inf) & ~np.isin(keys, [] if exclude is None else exclude[i])
        order = order[is_kept[order]][:k]
        best[i, : len(order)], ids[i, : len(order)] = own[order], keys[order]
    return best, ids


def recall_and_ndcg(ids, targets):
    """Means over the queries that have a target."""
    gains, results = 1 / np.log2(np.arange(ids.shape[1]) + 2), []
    for found, wanted in zip(ids, map(set, targets), strict=True):
        if wanted:
            hits = np.isin(found, list(wanted))
            results.append([hits.sum() / len(wanted), hits @ gains / gains[: len(wanted)].sum()])
    return np.mean(results, axis=0)
