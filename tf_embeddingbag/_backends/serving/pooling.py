"""Gives each lookup of an export two forms, of which a runtime uses the one that suits it."""

from collections.abc import Sequence

import tensorflow as tf

from tf_embeddingbag._backends.portable import lookups
from tf_embeddingbag._backends.serving import fused
from tf_embeddingbag._backends.serving.fused import Job
from tf_embeddingbag._backends.serving.recipe import current_recipe
from tf_embeddingbag._framework import tracing
from tf_embeddingbag._framework.branches import by_device
from tf_embeddingbag._inputs.tensors import accumulator_dtype


def pool_all(jobs: Sequence[Job]) -> list[tf.Tensor]:
    """LiteRT lacks the fused ops, and on a GPU they pass over a bad id."""
    fuses = current_recipe().fuses and not tracing.is_tracing_for_xla()
    pooled = {}
    if joint := [job for job in jobs if fuses and fused.can_fuse(job)]:
        is_padded = fused.has_padded_singles(joint)
        results = by_device(
            lambda: fused.pool_unpadded(joint),
            lambda: list(map(_portable, joint)),
            None if is_padded is None else (is_padded, lambda: fused.pool_any(joint)),
        )
        for job, result in zip(joint, results, strict=True):
            result.set_shape(_shape_of_result(job))
            pooled[id(job)] = result
    return [pooled[id(job)] if id(job) in pooled else _portable(job) for job in jobs]


def _portable(job: Job) -> tf.Tensor:
    source, bags, pooling = job

    def read(ids: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        return source.rows(lookups.only(kept, ids))

    def read_or_raise(ids: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        """ONNX refuses an id past the end, but counts a negative one from there."""
        is_no_padding, _, _ = pooling.classify(ids, None)
        return read(tf.where(ids < 0, size, ids), is_no_padding)

    size = None if source.size is None else tf.constant(source.size, tf.int64)
    is_onnx = current_recipe().stand_in is not None
    dtype = accumulator_dtype(source.dtype)
    if is_onnx and size is not None and pooling.out_of_range == "error":
        pooled = lookups.pool_rows(read_or_raise, None, dtype, bags, pooling)
    else:
        pooled = lookups.pool_rows(read, size, dtype, bags, pooling)
    return tf.cast(pooled, source.dtype)


def _shape_of_result(job: Job) -> tf.TensorShape:
    if job.bags.row_splits is None:
        return job.bags.ids.shape[:-1].concatenate([job.source.width])
    splits = job.bags.row_splits.shape.num_elements()
    return tf.TensorShape([splits and splits - 1, job.source.width])
