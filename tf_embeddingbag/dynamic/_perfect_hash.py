"""Gives each of a fixed set of keys a slot of its own, which a few stock ops can find.

A key's bucket is `key % buckets`, and its slot is `(key + shifts[bucket]) % slots`, in int64 that
wraps around. Unlike TensorFlow's hash tables, that runs in LiteRT and ONNX too.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

# A bucket that finds no room in as many tries has two keys that no shift can part.
_TRIES = 300


class PerfectHash(NamedTuple):
    shifts: Any  # For each bucket.
    slot_count: int  # At least one is left empty.

    def slots_of(self, keys: Any) -> Any:
        return (keys + self.shifts[keys % len(self.shifts)]) % self.slot_count


def build(keys: Any) -> PerfectHash:
    """For distinct int64 keys, in time that follows their number."""
    rng, size = np.random.default_rng(0), len(keys)
    while True:
        slots = _prime_above(size)
        size = _prime_above(slots)
        if (shifts := _find_shifts(keys, size, slots, rng)) is not None:
            return PerfectHash(shifts, slots)
        size += size // 64


def _find_shifts(keys: Any, buckets: int, slots: int, rng: np.random.Generator) -> Any:
    """The largest buckets go first, while there is room. A lone key can then take any slot."""
    bucket_of = keys % buckets
    sizes = np.bincount(bucket_of, minlength=buckets)[bucket_of]
    shifts, owners = np.zeros(buckets, np.int64), np.full(slots, -1)
    for size in np.unique(sizes[sizes > 1])[::-1]:
        own = keys[sizes == size]
        waiting = own[np.argsort(own % buckets)].reshape(-1, size)
        for _ in range(_TRIES):
            if not len(waiting := _place_some(waiting, shifts, owners, rng)):
                break
        else:
            return None
    alone = keys[sizes == 1]
    shifts[alone % buckets] = np.flatnonzero(owners < 0)[: len(alone)] - alone
    return shifts


def _place_some(buckets: Any, shifts: Any, owners: Any, rng: np.random.Generator) -> Any:
    """Tries a shift for each row of keys. Returns the rows that met a slot in use."""
    tried = rng.integers(-(2**63), 2**63, len(buckets))
    wanted = (buckets + tried[:, None]) % len(owners)
    (hopeful,) = np.nonzero((owners[wanted] < 0).all(axis=1))
    wanted = wanted[hopeful]
    owners[wanted] = claims = np.arange(wanted.size).reshape(wanted.shape)
    has_won = (owners[wanted] == claims).all(axis=1)
    owners[wanted[~has_won]] = -1
    owners[wanted[has_won]] = 0
    placed = hopeful[has_won]
    shifts[buckets[placed, 0] % len(shifts)] = tried[placed]
    return np.delete(buckets, placed, axis=0)


def _prime_above(number: int) -> int:
    """A prime spreads keys that are multiples of anything else."""
    candidates = itertools.count(max(number + 1, 2))
    return next(n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))
