"""Lookups for TensorFlow on a CPU, in as few stock ops as can be.

Only the ids that count are read, and no op checks them: those that read rows raise by themselves.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_embeddingbag._backends.portable import lookups
from tf_embeddingbag._backends.requests import grouped
from tf_embeddingbag._backends.serving.sources import Entries, Source
from tf_embeddingbag._inputs.bags import Bags
from tf_embeddingbag._inputs.checks import asserting
from tf_embeddingbag._inputs.pooling import DIVISORS, Pooling


class Job(NamedTuple):
    source: Source
    bags: Bags
    pooling: Pooling


def can_fuse(job: Job) -> bool:
    is_known = job.bags.ids.shape.rank is not None
    return is_known and (job.pooling.combiner != "max" or _is_single(job))


def pool_unpadded(jobs: Sequence[Job]) -> list[tf.Tensor]:
    """Unless `has_padded_singles`."""
    return _pool(jobs, lambda job: _each_alone(job) if _is_single(job) else _entries(job))


def pool_any(jobs: Sequence[Job]) -> list[tf.Tensor]:
    return _pool(jobs, _entries)


def has_padded_singles(jobs: Sequence[Job]) -> tf.Tensor | None:
    """Features with one id seldom have padding, so one test spares them all the search for it."""
    singles = [job for job in jobs if _is_single(job) and _padding(job) is not None]
    found = [
        tf.reduce_any(tf.equal(tf.concat(list(map(_column, own)), axis=0), _padding(own[0])))
        for own in grouped(singles, _padding)
    ]
    return functools.reduce(tf.logical_or, found) if found else None


def _is_single(job: Job) -> bool:
    """Whether each bag is one row as it stands, or else padding."""
    bags = job.bags
    is_plain = bags.row_splits is None and bags.weights is None and not bags.checks
    return is_plain and bags.ids.shape[-1] == 1 and job.pooling.out_of_range == "error"


def _padding(job: Job) -> int | None:
    return job.pooling.padding_index


def _column(job: Job) -> tf.Tensor:
    ids = tf.cast(job.bags.ids, tf.int64)
    return ids if ids.shape.rank == 2 else tf.reshape(ids, [-1, 1])


def _each_alone(job: Job) -> Entries:
    return Entries(tf.reshape(column := _column(job), [-1]), column=column)


def _entries(job: Job) -> Entries:
    source, bags, pooling = job
    ids, weights = tf.cast(bags.ids, tf.int64), bags.weights
    with asserting(lookups.checks_of(bags)):
        if bags.row_splits is None and ids.shape.rank != 2:
            shape = [tf.reduce_prod(tf.shape(ids)[:-1]), tf.shape(ids)[-1]]
            ids, weights = (
                own if own is None else tf.reshape(own, shape) for own in (ids, weights)
            )
        if pooling.out_of_range == "skip":
            kept, _, _ = pooling.classify(ids, source.size)
        elif pooling.padding_index is not None:
            kept = tf.not_equal(ids, pooling.padding_index)
        else:
            kept = tf.ones_like(ids, tf.bool)
        places = tf.where(kept)
    ids, weights = (own if own is None else tf.gather_nd(own, places) for own in (ids, weights))
    first_axis = tf.unstack(places, kept.shape.rank, axis=1)[0]  # Which is faster than a slice.
    if bags.row_splits is None:
        return Entries(ids, first_axis, tf.unstack(tf.shape(kept), 2)[0], weights)
    ends = bags.row_splits[1:]
    return Entries(ids, tf.searchsorted(ends, first_axis, "right"), tf.size(ends), weights)


def _pool(jobs: Sequence[Job], list_entries: Callable[[Job], Entries]) -> list[tf.Tensor]:
    entries = list(map(list_entries, jobs))
    plain = [i for i, job in enumerate(jobs) if job.bags.weights is job.pooling.max_norm is None]
    sums: dict[int, tf.Tensor] = {}
    for group in grouped(plain, lambda i: jobs[i].source.kind()):
        sources, shares = [jobs[i].source for i in group], [entries[i] for i in group]
        sums |= zip(group, sources[0].sums_of_all(sources, shares), strict=True)
    results = []
    for i, (job, own) in enumerate(zip(jobs, entries, strict=True)):
        pooled = sums[i] if i in sums else _sums_of_scaled_rows(job, own)
        results.append(_shaped(_divided(pooled, job, own), job))
    return results


def _sums_of_scaled_rows(job: Job, entries: Entries) -> tf.Tensor:
    rows = job.source.rows(entries.ids)
    if job.pooling.max_norm is not None:
        rows = lookups.clip(rows, job.pooling.max_norm)
    return entries.sum(rows if entries.weights is None else rows * entries.weights[:, None])


def _divided(sums: tf.Tensor, job: Job, entries: Entries) -> tf.Tensor:
    if (functions := DIVISORS[job.pooling.combiner]) is None or entries.bag_of is None:
        return sums
    of_weight, of_total = functions
    weights = tf.ones_like(entries.ids, sums.dtype) if entries.weights is None else entries.weights
    totals = tf.math.unsorted_segment_sum(of_weight(weights), entries.bag_of, entries.bags)
    return tf.math.divide_no_nan(sums, of_total(totals)[:, None])


def _shaped(pooled: tf.Tensor, job: Job) -> tf.Tensor:
    ids, width = job.bags.ids, job.source.width
    if job.bags.row_splits is None and ids.shape.rank != 2:
        pooled = tf.reshape(pooled, tf.concat([tf.shape(ids)[:-1], [width]], axis=0))
    return tf.cast(pooled, job.source.dtype)
