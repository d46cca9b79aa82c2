"""The ops that make, read, edit, save and restore a dynamic table."""

import collections
import math

import numpy as np

from tests.stress.fuzz import snapshots
from tests.stress.fuzz.cases import FLOATS, close, equal, flip, judges, numbers, pick, size, wide
from tests.stress.fuzz.resources import Table, destroy, keys_of
from tests.stress.fuzz.snapshots import PARTS, scramble
from tf_embeddingbag._framework.library import ops


def _keys(rng):
    return np.asarray(rng.choice(keys_of(1), [size(rng) for _ in range(pick(rng, [0, 1, 1, 2]))]))


def _generate_handle(rng):
    dim, shards = 1 + size(rng), pick(rng, [1, 7, PARTS])
    initializer = pick(rng, ["constant", "uniform", "normal", "truncated_normal"])
    count = pick(rng, [1, dim]) if initializer == "constant" else 2
    return {
        "initializer_values": numbers(rng, count, np.float64),
        "shared_name": "made",
        "T": np.dtype(pick(rng, FLOATS)),
        "dim": dim,
        "key_kind": pick(rng, ["int64", "int32", "string"]),
        "shard": int(rng.integers(shards)),
        "num_shards": shards,
        "initializer": initializer,
        "seed": size(rng),
        "unseen": pick(rng, ["initial", "initial", "zeros"]),
        "max_size": size(rng),
        "evict": pick(rng, ["recency", "frequency"]),
        "expire_after": size(rng),
        "admit_after": 1 + size(rng),
    }


def _first_value(initializer, parameters, seed, key, column):
    if initializer == "constant":
        return parameters[column % len(parameters)]
    first, second = parameters
    bits = scramble(scramble(scramble(seed) ^ key) + (column + 1) * 0x9E3779B97F4A7C15)
    for _ in range(6):
        low, high = (((bits >> shift & 2**32 - 1) + 0.5) / 2**32 for shift in (0, 32))
        if initializer == "uniform":
            return first + (second - first) * low
        normal = math.sqrt(-2 * math.log(low)) * math.cos(2 * math.pi * high)
        if initializer == "normal" or abs(normal) <= 2:
            return first + second * normal
        bits = scramble(bits)
    return first


@judges("DynamicTableHandle", _generate_handle)
def _handle(handle, initializer_values, T, dim, initializer, seed, unseen, **limits):
    assert 0 <= limits["shard"] < limits["num_shards"] <= PARTS
    assert 1 <= limits["admit_after"] <= 255
    assert initializer_values.size in ((1, dim) if initializer == "constant" else (2,))
    found = ops.dynamic_table_lookup(handle, -5, np.zeros([0, dim], T), []).values.numpy()
    destroy(handle)
    row = [_first_value(initializer, initializer_values.ravel(), seed, -5, c) for c in range(dim)]
    close(found, np.array(row) if unseen == "initial" else np.zeros(dim))


def _generate_lookup(rng):
    table = Table.make(rng)
    return {
        "table": table,
        "keys": _keys(rng),
        "anchor": table.values[:0],
        "occurrences": _keys(rng),
    }


@judges("DynamicTableLookup", _generate_lookup)
def _lookup(results, table, keys, anchor, occurrences):
    assert (anchor.shape[1:], anchor.dtype) == ((table.dim,), table.values.dtype)
    equal(wide(results.values), table.rows(keys))
    equal(results.exists, np.isin(keys, table.keys))
    assert table.is_unchanged()


def _generate_edit(rng):
    table, keys = Table.make(rng), _keys(rng)
    return {
        "table": table,
        "keys": keys,
        "values": numbers(rng, [*keys.shape, table.dim], table.values.dtype),
        "removed_keys": _keys(rng),
        "seed": rng.integers(0, 9, rng.integers(2)),
        "clear": not rng.integers(4),
    }


@judges("DynamicTableEdit", _generate_edit)
def _edit(_, table, keys, values, removed_keys, seed, clear):
    assert (values.shape, values.dtype) == ((*keys.shape, table.dim), table.values.dtype)
    gone = set((table.keys if clear else removed_keys).ravel().tolist())
    expected = {key: row for key, row in table.before.items() if key not in gone}
    expected.update(
        zip(keys.ravel().tolist(), wide(values).reshape(-1, table.dim).tolist(), strict=True)
    )
    assert table.after == expected
    assert table.seed == (seed.item() if seed.size else table.SEED)


@judges("DynamicTableEvict", lambda rng: {"table": Table.make(rng), "keys": _keys(rng)})
def _evict(_, table, keys):
    assert table.after == {key: row for key, row in table.before.items() if key not in keys}


def _generate_stamps(rng):
    return {"table": Table.make(rng), "new_stamps": rng.integers(-2, 9, 2 * flip(rng))}


@judges("DynamicTableStamps", _generate_stamps)
def _stamps(found, table, new_stamps):
    equal(found, new_stamps.ravel() if new_stamps.size else [-1, -1])
    assert table.is_unchanged()


@judges("DynamicTableSize", lambda rng: {"table": Table.make(rng)})
def _size(found, table):
    equal(found, len(table.keys))


@judges("DynamicTableStats", lambda rng: {"table": Table.make(rng)})
def _stats(found, table):
    equal(np.delete(found, 1), [len(table.keys), len(table.keys), 0, 0, 0])
    assert found[1] > table.values.nbytes


def _generate_keys(rng):
    return {"table": Table.make(rng), "keys": _keys(rng)}


@judges("DynamicTableOccurrences", _generate_keys)
def _occurrences(found, table, keys):
    assert found.shape == keys.shape
    assert not (keys.size and np.any(found))


@judges("DynamicTableStrings", _generate_keys)
def _strings(found, table, keys):
    assert np.shape(found) == keys.shape
    assert not keys.size or np.ravel(found).tolist() == [b"%d" % key for key in keys.flat]


def _generate_keep_strings(rng):
    given = _generate_keys(rng)
    strings = [rng.bytes(size(rng, 40)) for _ in range(given["keys"].size)]
    return given | {"strings": strings, "waits": flip(rng)}


@judges("DynamicTableKeepStrings", _generate_keep_strings)
def _keep_strings(_, table, keys, strings, waits):
    assert (len(strings), table.is_unchanged()) == (keys.size, True)


@judges("DynamicTableSeed", lambda rng: {"table": Table.make(rng)})
def _seed(found, table):
    equal(found, table.SEED)


def _with_flags(*names):
    def generate(rng):
        table = Table.make(rng)
        return {"table": table, "T": table.values.dtype} | {name: flip(rng) for name in names}

    return generate


@judges("DynamicTableExport", _with_flags("with_values"))
def _export(results, table, T, with_values):
    assert table.values.dtype == T
    equal(np.sort(results.keys), np.sort(table.keys))
    equal(wide(results.values), table.rows(results.keys)[: None if with_values else 0])
    equal(results.scores, np.zeros(len(table.keys)))


@judges("DynamicTableTakeChanges", _with_flags("full", "with_values"))
def _take_changes(results, table, T, full, with_values):
    assert (T, results.is_full, results.removed_keys.shape) == (table.values.dtype, True, (0,))
    equal(np.sort(results.keys), np.sort(table.keys))
    equal(wide(results.values), table.rows(results.keys)[: None if with_values else 0])


def _generate_count(rng):
    keys = _keys(rng)
    return {
        "table": Table.make(rng),
        "keys": keys,
        "occurrences": rng.integers(0, 9, keys.size * flip(rng)),
    }


@judges("DynamicTableCount", _generate_count)
def _count(_, table, keys, occurrences):
    totals = collections.Counter()
    counts = occurrences.ravel().tolist() or [1] * keys.size
    for key, count in zip(keys.ravel().tolist(), counts, strict=True):
        totals[key] += max(count, 0)
    assert table.scores == {key: min(totals[key], 2**31 - 1) for key in table.before}


def _generate_unique(rng):
    return {
        "keys": _keys(rng),
        "num_shards": pick(rng, [1, 2, 7, PARTS]),
        "padded": flip(rng),
        "padding_index": pick(rng, [-1, 0]),
    }


@judges("UniqueKeys", _generate_unique)
def _unique(results, keys, num_shards, padded, padding_index):
    flat = keys.ravel().tolist()
    counts = collections.Counter(key for key in flat if not padded or key != padding_index)
    unique = sorted(counts, key=snapshots.part_of)
    equal(results.unique_keys, unique)
    equal(results.occurrences, [counts[key] for key in unique])
    places = [unique.index(key) if key in counts else -1 for key in flat]
    equal(results.numbers, np.reshape(places, keys.shape))
    bounds = np.arange(num_shards + 1) * PARTS // num_shards
    equal(
        results.shard_sizes,
        np.diff(np.searchsorted([snapshots.part_of(k) for k in unique], bounds)),
    )


def _generate_save(rng):
    table = Table.make(rng, shards=pick(rng, [40, PARTS]))
    return {"table": table, "num_parts": PARTS // table.shards}


def _decode(parts, table):
    assert len(parts) == PARTS // table.shards
    parts = [
        snapshots.decode(part, i, table.values.dtype, table.dim) for i, part in enumerate(parts)
    ]
    return parts[-1].seed, {key: wide(row) for part in parts for key, row in part.rows.items()}


@judges("DynamicTableSave", _generate_save)
def _save(parts, table, num_parts):
    seed, rows = _decode(parts, table)
    assert (seed, {key: row.tolist() for key, row in rows.items()}) == (table.SEED, table.before)


def _generate_restore(rng):
    table, count = _generate_save(rng).values()
    keys = rng.permutation(keys_of(table.shards))[: size(rng)]
    values = numbers(rng, [len(keys), table.dim], table.values.dtype)
    version = pick(rng, [1, 2, 3])
    parts = [snapshots.encode(number, 5, keys, values, version) for number in range(count)]
    return {"table": table, "parts": parts, "check_only": not rng.integers(5)}


@judges("DynamicTableRestore", _generate_restore)
def _restore(_, table, parts, check_only):
    seed, rows = _decode(parts, table)
    if check_only:
        assert table.is_unchanged()
        return
    assert (table.seed, table.after.keys()) == (seed, rows.keys())
    assert all(np.array_equal(table.after[key], row, equal_nan=True) for key, row in rows.items())


def _generate_stage(rng):
    table, parts, _ = _generate_restore(rng).values()
    return {"table": table, "part": parts[0]}


@judges("DynamicTableStage", _generate_stage)
def _stage(_, table, part):
    snapshots.decode(part, 0, table.values.dtype, table.dim)
    assert table.is_unchanged()


@judges("DynamicTableCommit", lambda rng: {"table": Table.make(rng), "discard": True})
def _commit(_, table, discard):
    assert discard, "Nothing was staged."
    assert table.is_unchanged()
