"""Gives each lookup of an export two forms, of which the server keeps one when it loads."""

from collections.abc import Sequence

import tensorflow as tf

from tf_embeddingbag._backends.portable import lookups
from tf_embeddingbag._backends.serving import fused
from tf_embeddingbag._backends.serving.fused import Job
from tf_embeddingbag._backends.serving.recipe import recipe
from tf_embeddingbag._framework import tracing
from tf_embeddingbag._framework.branches import by_device
from tf_embeddingbag._inputs.tensors import accumulator_dtype


def pool_all(jobs: Sequence[Job]) -> list[tf.Tensor]:
    """LiteRT lacks the fused ops, and on a GPU they pass over a bad id."""
    fuses = (own := recipe.get()) is not None and own.fuses and not tracing.is_tracing_for_xla()
    pooled = {}
    if joint := [job for job in jobs if fuses and fused.can_fuse(job)]:
        results = by_device(lambda: fused.pool_all(joint), lambda: list(map(_portable, joint)))
        for job, result in zip(joint, results, strict=True):
            result.set_shape(_shape_of_result(job))
            pooled[id(job)] = result
    return [pooled[id(job)] if id(job) in pooled else _portable(job) for job in jobs]


def _portable(job: Job) -> tf.Tensor:
    source, bags, pooling = job

    def read(ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        return source.rows(lookups.only(kept, ids))

    size = None if source.size is None else tf.constant(source.size, tf.int64)
    pooled = lookups.pool_rows(read, size, accumulator_dtype(source.dtype), bags, pooling)
    return tf.cast(pooled, source.dtype)


def _shape_of_result(job: Job) -> tf.TensorShape:
    if job.bags.row_splits is None:
        return job.bags.ids.shape[:-1].concatenate([job.source.width])
    splits = job.bags.row_splits.shape.num_elements()
    return tf.TensorShape([splits and splits - 1, job.source.width])
