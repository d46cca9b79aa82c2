"""The backend of an export."""

from collections.abc import Sequence

import tensorflow as tf

from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.requests import Request
from tf_embeddingbag._backends.serving import pooling
from tf_embeddingbag._backends.serving.fused import Job
from tf_embeddingbag._backends.serving.sources import Codes, Floats


class Serving(Backend):
    def pool(self, request: Request) -> tf.Tensor:
        if not _is_plain(request):
            return super().pool(request)
        return pooling.pool_all([_job(request)])[0]

    def pool_all(self, requests: Sequence[Request]) -> dict[str, tf.Tensor]:
        jobs = {request.label: _job(request) for request in requests if _is_plain(request)}
        pooled = dict(zip(jobs, pooling.pool_all(list(jobs.values())), strict=True))
        return pooled | super().pool_all([each for each in requests if each.label not in pooled])


def _is_plain(request: Request) -> bool:
    shape = request.rows.shape
    return bool(shape.rank == 2 and shape.num_elements())


def _job(request: Request) -> Job:
    rows, bags, options, _, layout = request
    return Job(Floats(rows) if layout is None else Codes(rows, layout), bags, options)
