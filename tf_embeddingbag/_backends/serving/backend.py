"""The backend of an export."""

from collections.abc import Sequence

import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.portable import scans
from tf_embeddingbag._backends.requests import Hits, Request, Search
from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._backends.serving import pooling
from tf_embeddingbag._backends.serving.fused import Job
from tf_embeddingbag._backends.serving.sources import Codes, Floats, Source
from tf_embeddingbag._inputs.tensors import Matrix


class Serving(Backend):
    def pool(self, request: Request) -> tf.Tensor:
        if not _is_plain(request.rows):
            return super().pool(request)
        return pooling.pool_all([_job(request)])[0]

    def pool_all(self, requests: Sequence[Request]) -> dict[str, tf.Tensor]:
        jobs = {request.label: _job(request) for request in requests if _is_plain(request.rows)}
        pooled = dict(zip(jobs, pooling.pool_all(list(jobs.values())), strict=True))
        return pooled | super().pool_all([each for each in requests if each.label not in pooled])

    def top_k(self, rows: Matrix, layout: RowLayout | None, search: Search) -> Hits:
        if not _is_plain(rows):
            return super().top_k(rows, layout, search)
        source = _source(rows, layout)
        return scans.top_k(source.block, source.size, search)


def _is_plain(rows: Matrix) -> bool:
    return bool(rows.shape.rank == 2 and rows.shape.num_elements())


def _source(rows: Matrix, layout: RowLayout | None) -> Source:
    return Floats(rows) if layout is None else Codes(rows, layout)


def _job(request: Request) -> Job:
    rows, bags, options, _, layout = request
    return Job(_source(rows, layout), bags, options)
