"""faiss's exact index of inner products."""

import faiss

from benchmarks.contestants import Runner
from benchmarks.workloads import Arrays, SearchWorkload


def prepare(name: str, workload: SearchWorkload, job: str, arrays: Arrays) -> Runner:
    index, queries = faiss.IndexFlatIP(workload.width), arrays["queries"]
    index.add(arrays["table"])
    return Runner(lambda: list(index.search(queries, workload.k)), lambda hits: hits[:1])
