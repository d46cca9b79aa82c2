"""The races of `top_k` and `softmax_loss`, and their table."""

from dataclasses import replace

from benchmarks.contestants import FAISS, OURS_FLOAT, OURS_PORTABLE, PYTORCH, STOCK_SCAN
from benchmarks.race import Heat, Race
from benchmarks.report import full_table
from benchmarks.workloads import FORWARD, GRADIENTS, SearchWorkload, SoftmaxWorkload

_SEARCH = SearchWorkload("search, 1 query", rows=1_000_000, width=64, queries=1, k=100)
_BATCH = replace(_SEARCH, name="search, 1,024 queries", queries=1024)
_ALL = SoftmaxWorkload("softmax over 100,000 rows", rows=100_000, width=64, queries=2048)
_SAMPLED = replace(_ALL, name="softmax over 4,096 of 1,000,000", rows=1_000_000, sampled=4096)
_VARIANTS = [
    replace(_SEARCH, name="search, 8 queries", queries=8),
    replace(_BATCH, name="search, 1,024 in 100,000 rows, width 300", rows=100_000, width=300),
    replace(_BATCH, name="search, 1,024 in 100,000 rows, top 1,000", rows=100_000, k=1000),
]

HEATS = [
    *(Heat(each, FORWARD, [FAISS, STOCK_SCAN, OURS_PORTABLE]) for each in (_SEARCH, _BATCH)),
    *(
        Heat(replace(_SEARCH, name=f"search, 1 query, int{bits}", bits=bits), FORWARD, [OURS_FLOAT])
        for bits in (8, 4)
    ),
    *(Heat(each, FORWARD, [FAISS], brief=True) for each in _VARIANTS),
    *(Heat(each, GRADIENTS, [PYTORCH, STOCK_SCAN, OURS_PORTABLE]) for each in (_ALL, _SAMPLED)),
]


def describe(races: list[Race]) -> list[str]:
    return ["### Retrieval", full_table(races)] if races else []
