"""The ops that scan a table."""

import functools
import math

import numpy as np

from tests.stress.fuzz.bags import decoded, packed_table
from tests.stress.fuzz.cases import (
    FLOATS,
    accumulator,
    close,
    equal,
    flip,
    judges,
    numbers,
    pick,
    size,
    wide,
)
from tests.stress.fuzz.resources import Table, Variable, keys_of


def _generate_softmax(rng):
    dtype, batch, count, width = pick(rng, FLOATS[:2]), size(rng, 40), size(rng, 70), 1 + size(rng)
    biases = np.where(rng.integers(6, size=count), numbers(rng, count, dtype), dtype(-np.inf))
    return {
        "queries": numbers(rng, [batch, width], dtype),
        "targets": rng.integers(-1, 4, batch),
        "rows": numbers(rng, [count, width], dtype),
        "ids": rng.integers(-1, 4, count),
        "biases": biases,
    }


def _exponents(queries, targets, rows, ids, biases):
    assert queries.ndim == rows.ndim == 2
    assert queries.shape[1] == rows.shape[1] > 0
    assert (targets.shape, ids.shape, biases.shape) == (queries.shape[:1], *[rows.shape[:1]] * 2)
    return np.where(targets[:, None] == ids, -np.inf, wide(queries) @ wide(rows).T + biases)


def _odds(exponents, totals):
    return np.where(totals[:, None] == -np.inf, 0, np.exp(exponents - totals[:, None]))


@judges("LogSumExpOfScores", _generate_softmax)
def _softmax(results, **given):
    exponents = _exponents(**given)
    totals = np.logaddexp.reduce(exponents, axis=1, initial=-np.inf)
    close(results.output, totals)
    close(results.means, _odds(exponents, totals) @ wide(given["rows"]))


def _generate_softmax_gradient(rng):
    given = _generate_softmax(rng)
    shape, dtype = given["queries"].shape, given["queries"].dtype
    return given | {
        "output": np.logaddexp.reduce(_exponents(**given), axis=1, initial=-np.inf).astype(dtype),
        "means": numbers(rng, shape, dtype),
        "grad": numbers(rng, shape[0], dtype),
        "wants_rows_grad": bool(rng.integers(5)),
    }


@judges("LogSumExpOfScoresGrad", _generate_softmax_gradient)
def _softmax_gradient(results, output, means, grad, wants_rows_grad, **given):
    exponents, queries = _exponents(**given), given["queries"]
    assert (output.shape, grad.shape, means.shape) == (*[queries.shape[:1]] * 2, queries.shape)
    close(results.queries_grad, wide(grad)[:, None] * wide(means))
    odds = _odds(exponents, wide(output))
    expected = odds.T @ (wide(grad)[:, None] * wide(queries)) if wants_rows_grad else np.zeros(0)
    close(results.rows_grad, expected, scale=10 * odds.max(initial=1))


def _generate_search(rng, kind):
    bits, dtype = pick(rng, [0, 0, 4, 8]) * (kind is not Table), pick(rng, FLOATS)
    rows, width, batch = size(rng, 70), 1 + size(rng, 40), size(rng, 14)
    stored = packed_table(rng, rows, bits, width) if bits else numbers(rng, [rows, width], dtype)
    params, ids = kind(stored) if kind is Variable else stored, np.arange(-1, 9)
    if kind is Table:
        params, ids = Table.make(rng, dtype), keys_of(1)
        stored, width = params.values, params.dim
    splits = np.cumsum([0, *rng.integers(0, 4, batch)]) if flip(rng) else np.zeros(0, np.int64)
    return {
        "params": params,
        "queries": numbers(rng, [batch, width], accumulator(stored.dtype)),
        "excluded": rng.choice(ids, splits.max(initial=0)),
        "row_splits": splits,
        "hidden": rng.choice(ids, rng.integers(3)),
        "max_norm": np.array(pick(rng, [math.inf, math.inf, 2.0])),
        "k": 1 + size(rng, 12),
        "normalize": not rng.integers(4),
        "bits": bits,
        "layout_version": 1,
    } | ({"T": stored.dtype} if kind else {})


def _keys_and_rows(params, width, bits, max_norm, normalize):
    stored = params.values if isinstance(params, Table) else getattr(params, "before", params)
    assert stored.ndim == 2
    assert (stored.dtype == np.int8) == (bits != 0)
    rows = wide(decoded(stored, bits, width) if bits else stored)
    assert rows.shape[1] == width
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(norms > 0, norms, 1) if normalize else np.maximum(norms / max_norm, 1)
    is_sound = np.all(norms < 1e3)  # Damaged scales can be anything, and then sums overflow.
    return getattr(params, "keys", np.arange(len(rows))), rows if is_sound else None


@judges("TopRows", functools.partial(_generate_search, kind=None))
@judges("ResourceTopRows", functools.partial(_generate_search, kind=Variable))
@judges("DynamicTopRows", functools.partial(_generate_search, kind=Table))
def _search(found, params, queries, excluded, row_splits, hidden, k, layout_version, **options):
    assert (layout_version, queries.ndim, options["max_norm"].ndim) == (1, 2, 0)
    assert options["max_norm"] > 0
    assert found.scores.shape == found.ids.shape == (len(queries), k)
    splits = row_splits.ravel() if row_splits.size else np.zeros(len(queries) + 1, int)
    assert (len(splits), splits[0], splits[-1]) == (len(queries) + 1, 0, excluded.size)
    assert np.all(splits[:-1] <= splits[1:])
    options.pop("T", None)
    keys, rows = _keys_and_rows(params, queries.shape[1], **options)
    for i in range(len(queries) * (rows is not None)):
        left_out = [*excluded.ravel()[splits[i] : splits[i + 1]], *hidden.ravel()]
        scores = dict(zip(keys.tolist(), rows @ wide(queries[i]), strict=True))
        best = sorted((-own, key) for key, own in scores.items() if key not in left_out)[:k]
        count, ids = len(best), found.ids[i].tolist()
        # Rounding may order two scores either way, so the ids are judged by theirs.
        close(found.scores[i], np.array([-own for own, _ in best] + [-np.inf] * (k - count)))
        close(found.scores[i, :count], np.array([scores[key] for key in ids[:count]]))
        assert len(set(ids[:count]) - set(left_out)) == count
        assert ids[count:] == [-1] * (k - count)


@judges(
    "DynamicTableKeysAt", lambda rng: {"table": Table.make(rng), "places": np.arange(size(rng))}
)
def _keys_at(keys, table, places):
    wrapped = places.ravel().astype(np.uint64) % np.uint64(max(len(table.keys), 1))
    equal(keys, table.keys[wrapped] if len(table.keys) else np.zeros(0))
    assert table.is_unchanged()
